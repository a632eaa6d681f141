// Loaded before a Node app, through NODE_OPTIONS. It aims @vercel/sandbox at `harness sandbox serve`.
"use strict";

const API = /^https:\/\/(?:vercel\.com\/api|api\.vercel\.com)(?=\/v\d+\/sandboxes(?:[/?]|$))/;
const PORT = /^https:\/\/harness-local-(\d+)\.vercel\.run(?=[/?#]|$)/;
const SDK_FILE = /^(.*[\\/]@vercel[\\/]sandbox[\\/]dist[\\/])api-client[\\/][\w-]+(\.c?js)$/;

const { HARNESS_VERCEL_URL: server, HARNESS_VERCEL_TOKEN: token } = process.env;
const realFetch = globalThis.fetch;
const repairs = new Map();

const localPort = (url) => url.replace(PORT, "http://127.0.0.1:$1");

// The SDK may be installed anywhere, more than once, and as either kind of module. The call stack says which is calling.
function callingSessionModule() {
  const { prepareStackTrace, stackTraceLimit } = Error;
  Object.assign(Error, { prepareStackTrace: (_, frames) => frames, stackTraceLimit: 50 });
  try {
    const found = new Error().stack.map((frame) => SDK_FILE.exec(frame.getFileName() ?? "")).find(Boolean);
    return found && `${found[1]}session${found[2]}`;
  } finally {
    Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  }
}

// domain() builds an https://….vercel.run address whatever the server says.
async function repairDomain(file) {
  const { Session } = file.startsWith("file:") ? await import(file) : require(file);
  const { domain } = Session.prototype;
  Session.prototype.domain = function (port) {
    return localPort(domain.call(this, port));
  };
}

// A token from the app's own variables, such as those of a .env file, is replaced. No other token is sent on either.
function withOurToken(given) {
  const headers = new Headers(given);
  const presented = headers.get("authorization")?.replace(/^Bearer /i, "");
  const known = presented && Object.values(process.env).includes(presented);
  headers.set("authorization", `Bearer ${known ? token : "unknown"}`);
  return headers;
}

globalThis.fetch = async function fetch(input, init) {
  const url = String(input?.url ?? input);
  const aimed = (address) => (input instanceof Request ? new Request(address, input) : address);
  if (PORT.test(url)) return realFetch(aimed(localPort(url)), init);
  if (!API.test(url)) return realFetch(input, init);

  const file = callingSessionModule();
  if (file && !repairs.has(file)) repairs.set(file, repairDomain(file));
  await repairs.get(file);
  return realFetch(aimed(url.replace(API, server)), { ...init, headers: withOurToken(init?.headers ?? input.headers) });
};
