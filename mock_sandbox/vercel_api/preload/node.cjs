// Loaded before an app, on Node or Bun, in each of its threads and processes. It aims @vercel/sandbox at
// `harness sandbox serve`, whatever the SDK's version, its HTTP client or the bundler.
"use strict";

const childProcess = require("node:child_process");
const diagnostics = require("node:diagnostics_channel");
const { readFileSync } = require("node:fs");
const { syncBuiltinESMExports } = require("node:module");
const tls = require("node:tls");
const threads = require("node:worker_threads");

const PLAN_VARIABLE = "HARNESS_VERCEL_REDIRECT";
const HOSTS = /^(?:(?:api\.)?vercel\.com|harness-local-\d+\.vercel\.run)\.?$/i;
const API_PATH = /\/v\d+\/sandboxes\b/;
const PORT_URL = /^https:\/\/harness-local-(\d+)\.vercel\.run$/;

const planText = process.env[PLAN_VARIABLE];
const plan = planText && JSON.parse(planText);
const ourCertificate = () => readFileSync(plan.trust.NODE_EXTRA_CA_CERTS, "utf8");
const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

// Every HTTP client that is written in JavaScript ends up here, also when it has a proxy of its own.
function redirectTls() {
  const { connect } = tls;
  tls.connect = function (...args) {
    const options = args.find(isObject) ?? {};
    const host = [options.servername, options.host, args[1]].find((name) => typeof name === "string" && HOSTS.test(name));
    if (!host) return connect.apply(this, args);
    options.socket?.destroy();
    if (!plan) throw new Error(`${host} is closed: pass ${PLAN_VARIABLE}, from \`harness sandbox serve\`, on to this process`);
    const ca = ourCertificate();
    const local = { path: plan.socket, servername: host.replace(/\.$/, ""), ca, ALPNProtocols: options.ALPNProtocols };
    return connect(local, args.find((arg) => typeof arg === "function"));
  };
}

// Node needs no proxy to be redirected, so its libraries get the settings that the user had.
function hideProxy() {
  for (const [name, ours] of Object.entries(plan.proxy)) {
    if (process.env[name] !== ours) continue;
    const theirs = process.env[`HARNESS_OWN_${name}`] || plan.before[name];
    if (theirs === null) delete process.env[name];
    else process.env[name] = theirs;
  }
}

// A child's variables, with those that redirect it.
function redirected(given) {
  const own = {};
  for (const name in given ?? process.env) own[name] = (given ?? process.env)[name]; // inherited ones count too
  const env = { ...plan.trust, ...own, ...plan.proxy, [PLAN_VARIABLE]: planText };
  for (const [name, [ours, separator]] of Object.entries(plan.lists)) {
    if (!env[name]?.includes(ours)) env[name] = [ours, env[name]].filter(Boolean).join(separator);
  }
  if (env.PATH && !env.PATH.includes(plan.launchers)) env.PATH = `${plan.launchers}:${env.PATH}`;
  return env;
}

// For a function that takes a command, perhaps its arguments, and perhaps options.
function withRedirectedEnv(start) {
  return new Proxy(start, {
    apply(target, self, args) {
      let at = args.findIndex(isObject);
      if (at < 0) at = Array.isArray(args[1]) ? 2 : 1;
      args[at] = { ...args[at], env: redirected(args[at]?.env) };
      return Reflect.apply(target, self, args);
    },
  });
}

function redirectChildren() {
  if (process.versions.bun) {
    for (const name of ["spawn", "spawnSync"]) Bun[name] = withRedirectedEnv(Bun[name]);
  }
  for (const name of ["spawnSync", "execSync", "execFileSync"]) childProcess[name] = withRedirectedEnv(childProcess[name]);

  const { spawn } = childProcess.ChildProcess.prototype; // which all the asynchronous functions call
  childProcess.ChildProcess.prototype.spawn = function (options) {
    const given = options.envPairs?.map((pair) => pair.split(/=(.*)/s, 2));
    const pairs = Object.entries(redirected(given && Object.fromEntries(given)));
    return spawn.call(this, { ...options, envPairs: pairs.map((pair) => pair.join("=")) });
  };
}

function withPreload(Worker) {
  return new Proxy(Worker, {
    construct(target, [file, given], newTarget) {
      const options = { ...given };
      if (options.env !== threads.SHARE_ENV) options.env = redirected(options.env);
      if (process.versions.bun) options.preload = [__filename, options.preload ?? []].flat();
      return Reflect.construct(target, [file, options], newTarget);
    },
  });
}

function redirectThreads() {
  threads.Worker = withPreload(threads.Worker);
  if (process.versions.bun) globalThis.Worker = withPreload(globalThis.Worker);
}

// Passes what a class's method returns through `change`. A class is changed only once.
const changed = new WeakSet();
function changeResult(prototype, name, change) {
  if (changed.has(prototype)) return;
  changed.add(prototype);
  const method = prototype[name];
  prototype[name] = function (...args) {
    return change(method.apply(this, args));
  };
}

// A session's domain() builds an https://….vercel.run address whatever the server says, and no browser could open that.
function repairDomain(sandboxPrototype) {
  changeResult(sandboxPrototype, "currentSession", (session) => {
    changeResult(Object.getPrototypeOf(session), "domain", (url) => url.replace(PORT_URL, "http://127.0.0.1:$1"));
    return session;
  });
}

// A bundle exports none of the SDK's classes, and hot reloading makes new ones with eval. All that shows them is what
// their constructors assign. So once an app calls the API, one such assignment is watched, and then carried out.
// Every object then seems to have that field, so it must be one that no other code asks about, unlike `_client`.
const WATCHED_FIELD = "resumePromise";
function watchForSandboxes() {
  if (WATCHED_FIELD in Object.prototype) return;
  Reflect.defineProperty(Object.prototype, WATCHED_FIELD, {
    configurable: true,
    set(value) {
      Reflect.defineProperty(this, WATCHED_FIELD, { value, writable: true, enumerable: true, configurable: true });
      let prototype = Object.getPrototypeOf(this);
      while (prototype && !Object.hasOwn(prototype, "currentSession")) prototype = Object.getPrototypeOf(prototype);
      if (prototype && ["domain", "runCommand"].every((name) => Object.hasOwn(prototype, name))) repairDomain(prototype);
    },
  });
}

// Only a token from the app's variables stands for the server's. Any other is dropped, so the call is refused.
const isKnown = (authorization) => Object.values(process.env).includes(String(authorization).replace(/^Bearer /i, ""));

// Every copy of undici reports here, Node's own too.
function watchRequests() {
  diagnostics.subscribe("undici:request:create", ({ request: { origin, path, headers } }) => {
    if (!API_PATH.test(path) || !HOSTS.test(new URL(origin).hostname) || !Array.isArray(headers)) return;
    const at = headers.findIndex((name, index) => index % 2 === 0 && /^authorization$/i.test(name));
    if (at >= 0 && !isKnown(headers[at + 1])) headers.splice(at, 2);
    watchForSandboxes();
  });
}

// Bun's fetch is native. It obeys the proxy variables, but an app may change those.
function redirectBunFetch() {
  globalThis.fetch = new Proxy(globalThis.fetch, {
    apply(fetch, self, [input, init]) {
      const url = URL.parse(input?.url ?? input);
      if (url?.protocol !== "https:" || !HOSTS.test(url.hostname)) return fetch(input, init);
      const headers = new Headers(init?.headers ?? input.headers);
      if (API_PATH.test(url.pathname)) {
        if (!isKnown(headers.get("authorization"))) headers.delete("authorization");
        watchForSandboxes();
      }
      return fetch(input, { ...init, headers, proxy: undefined, unix: plan.socket, tls: { ca: ourCertificate() } });
    },
  });
}

redirectTls();
if (plan) {
  redirectChildren();
  redirectThreads();
  watchRequests();
  if (process.versions.bun) redirectBunFetch();
  else hideProxy();
}
syncBuiltinESMExports();
