// An unmodified @vercel/sandbox against every supported endpoint. It is run under `harness sandbox serve`.
// SDK is the name of the package, of which the peers have several versions.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { on, once } from "node:events";
import { Readable } from "node:stream";
import { describe, it } from "node:test";
import { WebSocket } from "ws";

const { Drive, Sandbox, Snapshot } = await import(process.env.SDK);

// Version 5 has no runtimes, so it gets the default image.
const [user, cwd] = process.env.SDK.endsWith("5") ? ["ubuntu", "/vercel"] : ["vercel-sandbox", "/vercel/sandbox"];

const sh = async (box, script, options) =>
  (await (await box.runCommand({ cmd: "bash", args: ["-c", script], ...options })).output()).trim();

const refused = (call, status, code) =>
  assert.rejects(call, (error) => (assert.deepEqual([error.response?.status, error.json?.error.code], [status, code]), true));

describe("@vercel/sandbox", { concurrency: 2 }, () => {
  it("runs commands in a runtime as Vercel documents it", async () => {
    const box = await Sandbox.create({ runtime: "node24", env: { A: "1" }, persistent: false });
    assert.equal(await sh(box, "echo $(id -un) $PWD $A"), `${user} ${cwd} 1`);
    assert.equal(await sh(box, "echo $(id -un) $HOME $A", { sudo: true }), "root /root 1");
    const failed = await box.runCommand("sh", ["-c", "echo 😀; echo no >&2; exit 3"]);
    assert.deepEqual([failed.exitCode, await failed.stdout(), await failed.stderr()], [3, "😀\n", "no\n"]);
    assert.equal(await sh(box, "cat", { stdin: Readable.from(["a", "b"]) }), "ab");
    assert.equal((await box.runCommand({ cmd: "sleep", args: ["300"], timeoutMs: 100 })).exitCode, 137);

    const waiting = await box.runCommand({ cmd: "sh", args: ["-c", "echo up; exec sleep 300"], detached: true });
    for await (const log of waiting.logs()) {
      assert.deepEqual(log, { stream: "stdout", data: "up\n" });
      break;
    }
    await waiting.kill("SIGINT");
    assert.equal((await waiting.wait()).exitCode, 130);
    assert.equal(await (await box.getCommand(waiting.cmdId)).stdout(), "up\n");
    await refused(box.runCommand("no-such-program"), 400, "executable_not_found");
    await refused(box.getCommand("cmd_none"), 404, "not_found");

    const { url, token } = await box.openInteractive();
    const terminal = new WebSocket(`${url}?token=${encodeURIComponent(token)}`);
    await once(terminal, "open");
    terminal.send(JSON.stringify({ type: "start", command: "sh", args: ["-c", "stty size; exit 5"], cols: 90, rows: 20 }));
    const messages = await Array.fromAsync(on(terminal, "message", { close: ["close"] }), ([data]) => String(data));
    assert.deepEqual([JSON.parse(messages.pop()), messages.join("")], [{ type: "exit", code: 5 }, "20 90\r\n"]);

    const bob = await box.createUser("bob");
    await bob.writeFiles([{ path: "note", content: "his" }]);
    assert.equal(await sh(bob, "id -un; cat note"), "bob\nhis");
    await box.createGroup("team");
    await box.addUserToGroup("bob", "team");
    assert.equal(await sh(box, "id -Gn bob"), "bob team");
    assert.equal((await box.stop()).snapshot, undefined);
    await refused(box.runCommand("true"), 410, "snapshot_not_found");
  });

  it("handles files, ports and policies", async () => {
    const rules = [
      { match: { path: { exact: "/tea" } }, response: { statusCode: 418, body: "teapot", contentType: "text/plain" } },
      { match: { method: ["GET"] }, transform: [{ headers: { "x-api-key": "hunter2" } }] },
    ];
    const box = await Sandbox.create({ ports: [3000], networkPolicy: { allow: { "api.example.test": rules } } });
    const server = "require('http').createServer((q, s) => s.end(q.url)).listen(3000, () => console.log('up'))";
    const bytes = Buffer.from([0, 255, 128]);
    await box.writeFiles([{ path: "a/server.js", content: server }, { path: "/tmp/bin", content: bytes, mode: 0o700 }]);
    assert.deepEqual(await box.readFileToBuffer({ path: "bin", cwd: "/tmp" }), bytes);
    assert.equal((await box.fs.stat("/tmp/bin")).mode & 0o777, 0o700);
    assert.equal(await box.readFile({ path: "missing" }), null);
    await box.mkDir("a/b");
    assert.deepEqual((await box.fs.readdir("a")).sort(), ["b", "server.js"]);
    await refused(box.mkDir("x/y"), 400, "bad_request");

    for await (const _ of (await box.runCommand({ cmd: "node", args: ["a/server.js"], detached: true })).logs()) break;
    assert.equal(box.domain(3000), box.routes[0].url);
    assert.equal(await (await fetch(`${box.domain(3000)}/a?b`)).text(), "/a?b");
    assert.equal(await (await fetch(`https://${box.routes[0].subdomain}.vercel.run/c`)).text(), "/c");
    await box.update({ ports: [4000] });
    assert.throws(() => box.domain(3000), /No route/);

    assert.deepEqual(box.networkPolicy.allow["api.example.test"], [
      { match: { method: ["GET"] }, transform: [{ headers: { "x-api-key": "<redacted>" } }] },
    ]);
    assert.equal(await sh(box, "curl -sS https://api.example.test/tea"), "teapot");
    assert.match(await sh(box, "node -e \"fetch('https://api.example.test').then(r => r.text()).then(console.log)\""), /hunter2/);
    await box.update({ networkPolicy: "deny-all" });
    assert.match(await sh(box, "curl -sS https://api.example.test/"), /Could not resolve/);
    const forward = { allow: { "a.test": [{ forwardURL: "https://b.test" }] } };
    await refused(box.update({ networkPolicy: forward }), 400, "not_supported");
    await refused(Drive.list(), 400, "not_supported");
    await box.delete();
  });

  it("stops, resumes, forks, lists and deletes", async () => {
    const name = randomUUID();
    const source = { type: "tarball", url: "https://git.example.test/app.tgz" };
    const box = await Sandbox.getOrCreate({ name, source, tags: { run: name }, timeout: 60_000 });
    await refused(Sandbox.create({ name }), 400, "bad_request");
    await box.extendTimeout(1000);
    assert.equal(box.currentSession().timeout, 61_000);
    await refused(box.extendTimeout(10 ** 10), 400, "sandbox_timeout_invalid");

    const first = (await box.stop()).snapshot;
    assert.equal((await Sandbox.get({ name })).status, "stopped");
    await sh(box, "echo three >>file.txt");
    const second = await box.snapshot({ expiration: 0 });
    const fork = await Sandbox.fork({ sourceSandbox: name, name: `${name}-fork`, persistent: false });
    assert.equal(await sh(fork, "cat file.txt"), "two\nthree");

    const listed = await Sandbox.list({ tags: { run: name }, limit: 1, sortBy: "name", sortOrder: "asc" });
    assert.deepEqual((await listed.toArray()).map((one) => one.name), [name, fork.name]);
    assert.equal((await (await box.listSessions({ limit: 1 })).toArray()).length, 2);
    const ids = [second.snapshotId, first.id];
    assert.deepEqual((await (await Snapshot.list({ name, limit: 1 })).toArray()).map((one) => one.id), ids);
    for (const [sortOrder, [from, to]] of [["desc", ids], ["asc", ids.toReversed()]]) {
      const tree = await Snapshot.tree({ snapshotId: from, sortOrder });
      assert.deepEqual([tree.anchor.snapshot.id, ...(await tree.toArray()).map((node) => node.snapshot.id)], [from, to]);
    }

    const fromFirst = { source: { type: "snapshot", snapshotId: first.id } };
    assert.equal(await sh(await Sandbox.create(fromFirst), "cat file.txt"), "two");
    await (await Snapshot.get({ snapshotId: first.id })).delete();
    await refused(Sandbox.create(fromFirst), 410, "snapshot_not_found");
    await box.delete();
    await refused(Sandbox.get({ name }), 404, "not_found");
    await refused(Sandbox.list({ token: "wrong", teamId: "t", projectId: "p" }), 403, "forbidden");
  });

  it("clones a private repository", async () => {
    const source = { type: "git", url: "https://git.example.test/repo.git", username: "me", password: "hunter2", depth: 1 };
    assert.equal(await sh(await Sandbox.create({ runtime: "python3.13", source }), `cat ${cwd}/file.txt`), "two");
  });
});
