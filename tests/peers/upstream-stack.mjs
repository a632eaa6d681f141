// Upstream's host, ACP adapter and Vercel provider, unmodified, under `harness sandbox serve`.
// usage: node upstream-stack.mjs JOB_FILE start|resume. With `recipe` in the job, our bridge stands in for upstream's.
import assert from "node:assert/strict";
import { subscribe } from "node:diagnostics_channel";
import { readFileSync, writeFileSync } from "node:fs";
import { HarnessAgent } from "@ai-sdk/harness/agent";
import { createCredentialRequestTransformation } from "@ai-sdk/harness/utils";
import { createACP } from "@ai-sdk/harness-acp";
import { createVercelSandbox } from "@ai-sdk/sandbox-vercel";
import { Sandbox } from "@vercel/sandbox";
import { z } from "zod";

const [jobFile, phase] = process.argv.slice(2);
const { settings, recipe, sessionId } = JSON.parse(readFileSync(jobFile, "utf8"));
const stateFile = `${jobFile}.state`;

const sockets = [];
subscribe("net.client.socket", ({ socket }) => sockets.push(socket));

const acp = createACP({
  ...settings,
  auth: "direct",
  modelMapping: { type: "session-model", path: "modelId" },
  credentialEnv: ["SERVICE_KEY"],
  credentialBrokering: ({ env, sandboxEnv }) => [
    createCredentialRequestTransformation({
      matchUrl: "https://api.example.test/v1",
      matchHeaders: { "x-api-key": sandboxEnv.SERVICE_KEY },
      transformHeaders: { "x-api-key": env.SERVICE_KEY },
    }),
  ],
});
let bootstraps = 0;
const agent = new HarnessAgent({
  harness: recipe ? { ...acp, getBootstrap: async () => recipe } : acp,
  sandbox: createVercelSandbox({ ports: [4000], tags: { run: sessionId } }),
  sandboxConfig: { bootstrapHash: sessionId, onBootstrap: async () => void bootstraps++ },
  permissionMode: "allow-reads",
  tools: { lookup: { inputSchema: z.object({ key: z.string() }), execute: async ({ key }) => `value of ${key}` } },
});

const script = (...steps) => JSON.stringify(steps);
const textOf = (parts) => parts.map((part) => (part.type === "text-delta" ? part.text : "")).join("");
const partsOf = async (result) => Array.fromAsync((await result).fullStream);
const turn = (session, ...steps) => agent.generate({ session, prompt: script(...steps) });
const inside = () => Sandbox.get({ name: `ai-sdk-harness-session-${sessionId}` });

async function checkHostToolAndKey(session) {
  assert.match((await turn(session, ["host_tool", "lookup", { key: "k" }])).text, /value of k/);
  const called = await turn(session, ["shell", 'curl -sS -H "x-api-key: $SERVICE_KEY" https://api.example.test/v1/x']);
  assert.equal(JSON.parse(called.text).headers["x-api-key"], process.env.SERVICE_KEY);
  const told = JSON.parse((await turn(session, ["report"])).text);
  assert.match(told.env.SERVICE_KEY, /^aisdkhc_/);
  assert.ok(!JSON.stringify(told).includes(process.env.SERVICE_KEY));
  return told;
}

async function start() {
  const session = await agent.createSession({ sessionId });
  assert.equal(bootstraps, 1);
  assert.equal((await turn(session, ["say", "Hello "], ["say", "😀"])).text, "Hello 😀");

  const call = { toolCallId: "c1", title: "read", kind: "read", status: "in_progress", rawInput: { path: "a" } };
  const finished = { toolCallId: "c1", status: "completed", rawOutput: { lines: 1 } };
  const used = await turn(
    session,
    ["update", { sessionUpdate: "tool_call", ...call }],
    ["update", { sessionUpdate: "tool_call_update", ...finished }],
    ["say", "read"],
  );
  const [toolCall, toolResult] = used.steps.flatMap((step) => [...step.toolCalls, ...step.toolResults]);
  assert.deepEqual([toolCall.input, toolResult.output], [{ path: "a" }, { lines: 1 }]);

  for (const [approved, said] of [[true, "allow_once"], [false, "reject_once"]]) {
    const prompt = script(["permission", { toolCallId: said, title: "run", kind: "execute", rawInput: {} }]);
    const asked = (await partsOf(agent.stream({ session, prompt }))).find((part) => part.type === "tool-approval-request");
    const approvalResponse = { type: "tool-approval-response", approvalId: asked.approvalId, approved };
    // 1.0.100 takes the response in a field, and 1.0.122 as it is.
    const toolApprovalContinuations = [{ ...approvalResponse, approvalResponse, toolCall: asked.toolCall }];
    assert.equal(textOf(await partsOf(agent.continueStream({ session, toolApprovalContinuations }))), said);
  }

  const box = await inside();
  const cutScript = script(["say", "before "], ["await_file", "/tmp/go"], ["say", "x", 2000]);
  let text = "";
  for await (const piece of (await agent.stream({ session, prompt: cutScript })).textStream) {
    if (!text) {
      const links = sockets.filter((socket) => socket.remotePort === Number(new URL(box.domain(4000)).port));
      assert.ok(links.length);
      links.forEach((socket) => socket.destroy());
      await box.writeFiles([{ path: "/tmp/go", content: "" }]);
    }
    text += piece;
  }
  assert.equal(text, `before ${"x".repeat(2000)}`);

  const controller = new AbortController();
  const waiting = script(["say", "waiting"], ["await_cancel"]);
  const kinds = [];
  for await (const part of (await agent.stream({ session, prompt: waiting, abortSignal: controller.signal })).fullStream) {
    if (part.type === "text-delta") controller.abort();
    kinds.push(part.type);
  }
  assert.ok(kinds.includes("abort") && !kinds.includes("finish"), kinds.join());

  const told = await checkHostToolAndKey(session);
  assert.ok(told.received.some(({ method }) => method === "session/cancel"));
  writeFileSync(stateFile, JSON.stringify({ pid: told.pid, resumeFrom: await session.detach() }));
}

async function resume() {
  const { pid, resumeFrom } = JSON.parse(readFileSync(stateFile, "utf8"));
  const attached = await agent.createSession({ sessionId, resumeFrom });
  assert.equal((await checkHostToolAndKey(attached)).pid, pid);

  const restarted = await agent.createSession({ sessionId, resumeFrom: await attached.stop() });
  assert.match((await checkHostToolAndKey(restarted)).history[0], /Hello/);
  assert.equal((await (await (await inside()).listSessions()).toArray()).length, 2);
  await restarted.destroy();

  const second = await agent.createSession();
  assert.deepEqual([(await turn(second, ["say", "again"])).text, bootstraps], ["again", 0]);
  await second.destroy();
  const left = await (await Sandbox.list({ tags: { run: sessionId } })).toArray();
  assert.deepEqual(left.map(({ status }) => status), ["stopped"]); // the template
}

await { start, resume }[phase]();
console.log(phase, "passed");
process.exit();
