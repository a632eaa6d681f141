// A correct agent on the official TypeScript SDK and OpenAI's chat API. It speaks ACP v2, and with `dual` also v1.
// In v2 it echoes a prompt in chunks before it answers, and introduces a tool call by its permission request.
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import fs from "node:fs";
import { homedir } from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { Readable, Writable } from "node:stream";
import * as v1 from "acp-schema";
import * as v2 from "acp-schema/experimental/v2";

const { RequestError } = v2;
const INFO = { name: "ts-agent", version: "1" };
const STORE = path.join(homedir(), "sessions");
const OPTIONS = [
  { optionId: "yes", name: "Yes", kind: "allow_once" },
  { optionId: "no", name: "No", kind: "reject_once" },
];
const tool = (name, description, ...fields) => {
  const properties = Object.fromEntries(fields.map((field) => [field, { type: "string" }]));
  return { type: "function", function: { name, description, parameters: { type: "object", properties, required: fields } } };
};
const TOOLS = [tool("bash", "Run a shell command.", "command"), tool("write_file", "Write a file.", "path", "content")];
const text = (text) => ({ type: "text", text });
const sessions = new Map();
fs.mkdirSync(STORE, { recursive: true });

async function askModel(messages, tools, signal, onText) {
  const response = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ model: "m", stream: true, messages, tools }),
    signal,
  });
  if (!response.ok) throw new Error(`The model answered ${response.status}.`);
  const answer = { said: "", calls: [], finish: null };
  let rest = "";
  for await (const chunk of response.body.pipeThrough(new TextDecoderStream())) {
    const lines = (rest + chunk).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: {"))) {
      for (const { delta, finish_reason } of JSON.parse(line.slice(6)).choices) {
        answer.finish ??= finish_reason;
        if (delta.content) await onText(delta.content);
        answer.said += delta.content ?? "";
        for (const part of delta.tool_calls ?? []) {
          answer.calls[part.index] ??= { id: part.id, type: "function", function: { ...part.function, arguments: "" } };
          answer.calls[part.index].function.arguments += part.function.arguments ?? "";
        }
      }
    }
  }
  if (!answer.finish) throw new Error("The model's answer broke off.");
  return answer;
}

function run(command, cwd, signal) {
  const child = spawn("sh", ["-c", `exec 2>&1; ${command}`], { cwd, detached: true, stdio: ["ignore", "pipe", "ignore"] });
  const kill = () => process.kill(-child.pid, "SIGKILL");
  signal.addEventListener("abort", kill);
  child.on("close", () => signal.removeEventListener("abort", kill));
  return child.stdout.toArray().then((chunks) => Buffer.concat(chunks).toString());
}

class Session {
  messages = [];
  history = [];
  keys = [];
  controller = new AbortController();
  cancellable = new Map();
  tools = [...TOOLS];
  lent = new Map();

  constructor(version, client, stored) {
    Object.assign(this, { version, client }, stored);
    sessions.set(this.id, this);
  }

  async connect({ name, command, args, env }) {
    const variables = Object.fromEntries(env.map((each) => [each.name, each.value]));
    const server = spawn(command, args, { env: variables, stdio: ["pipe", "pipe", "ignore"] });
    const lines = createInterface(server.stdout)[Symbol.asyncIterator]();
    const call = async (method, params) => {
      server.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", id: randomUUID(), method, params })}\n`);
      return JSON.parse((await lines.next()).value).result;
    };
    await call("initialize", { protocolVersion: "2025-06-18", capabilities: {}, clientInfo: INFO });
    for (const each of (await call("tools/list", {})).tools) {
      this.tools.push({ type: "function", function: { name: `${name}__${each.name}`, parameters: each.inputSchema } });
      this.lent.set(`${name}__${each.name}`, (input) => call("tools/call", { name: each.name, arguments: input }));
    }
  }

  save() {
    const { id, cwd, messages, history, keys } = this;
    fs.writeFileSync(path.join(STORE, id), JSON.stringify({ id, cwd, messages, history, keys }));
  }

  send(update) {
    return this.client.notify("session/update", { sessionId: this.id, update });
  }

  record(sessionUpdate, fields) {
    this.history.push({ sessionUpdate, ...fields });
    return this.send(this.history.at(-1));
  }

  async become(state, fields) {
    if (this.version === 2) await this.send({ sessionUpdate: "state_update", state, ...fields });
  }

  async converse(prompt) {
    const { signal } = (this.controller = new AbortController());
    this.messages.push({ role: "user", content: prompt.map((block) => block.text ?? block.uri).join("\n") });
    try {
      for (;;) {
        const messageId = randomUUID();
        const stream = (piece) => this.record("agent_message_chunk", { messageId, content: text(piece) });
        const { said, calls, finish } = await askModel(this.messages, this.tools, signal, stream);
        const results = [];
        for (const call of calls) results.push({ role: "tool", tool_call_id: call.id, content: await this.use(call, signal) });
        this.messages.push({ role: "assistant", content: said, tool_calls: calls.length ? calls : undefined }, ...results);
        if (!calls.length) return finish === "length" ? "max_tokens" : "end_turn";
      }
    } catch (error) {
      if (signal.aborted) return "cancelled";
      throw error;
    } finally {
      this.save();
    }
  }

  async use({ function: { name, arguments: given } }, signal) {
    const toolCallId = randomUUID();
    const report = (fields) => this.record("tool_call_update", { toolCallId, ...fields });
    const toolCall = { toolCallId, title: name };
    const about = this.version === 2 ? { title: "Allow it?", subject: { type: "tool_call", toolCall } } : { toolCall };
    await this.become("requires_action");
    const { outcome } = await this.client.request("session/request_permission", { sessionId: this.id, options: OPTIONS, ...about });
    await this.become("running");
    const isAllowed = outcome.outcome === "selected" && outcome.optionId === "yes";
    if (!isAllowed || signal.aborted || !this.tools.some((each) => each.function.name === name)) {
      await report({ title: name, status: "failed" });
      return "It could not be run.";
    }
    const input = JSON.parse(given);
    if (name === "write_file") return this.write(path.resolve(this.cwd, input.path), input.content, report);
    if (this.lent.has(name)) {
      const result = await this.lent.get(name)(input);
      await report({ status: "completed", rawOutput: result });
      return JSON.stringify(result);
    }
    const own = new AbortController();
    const offering = (capabilities) => (this.version === 2 ? { capabilities } : {});
    this.cancellable.set(toolCallId, own);
    const stop = AbortSignal.any([signal, own.signal]);
    const running = run(input.command, this.cwd, stop);
    await report({ title: name, status: "in_progress", ...offering({ cancel: {} }) });
    const output = await running;
    this.cancellable.delete(toolCallId);
    const content = { type: "content", content: text(output) };
    if (this.version === 2) await this.record("tool_call_content_chunk", { toolCallId, content });
    else await report({ content: [content] });
    const stopped = this.version === 2 ? "cancelled" : "failed";
    await report({ status: stop.aborted ? stopped : "completed", ...offering(null) });
    return stop.aborted ? "It was cancelled." : output;
  }

  async write(file, newText, report) {
    const oldText = fs.existsSync(file) ? fs.readFileSync(file, "utf8") : null;
    fs.writeFileSync(file, newText);
    const changes = [{ operation: oldText === null ? "add" : "modify", path: file }];
    const diff = this.version === 2 ? { changes } : { path: file, oldText, newText };
    await report({ status: "completed", locations: [{ path: file }], content: [{ type: "diff", ...diff }] });
    return "Written.";
  }
}

function find(sessionId) {
  if (!sessions.has(sessionId)) throw RequestError.sessionNotFound(sessionId);
  return sessions.get(sessionId);
}

function open(version, { client, params }) {
  const session = new Session(version, client, { id: randomUUID(), cwd: params.cwd });
  session.save();
  return { sessionId: session.id };
}

function refuseIf(isWrong, why) {
  if (isWrong) throw RequestError.invalidParams(undefined, why);
}

const stored = () => fs.readdirSync(STORE).map((id) => JSON.parse(fs.readFileSync(path.join(STORE, id))));

const second = v2
  .agent({ name: INFO.name })
  .onRequest("initialize", () => ({ protocolVersion: 2, info: INFO, capabilities: { session: {} } }))
  .onRequest("session/new", (request) => {
    refuseIf(request.params.mcpServers?.length, "No MCP transport is supported.");
    return open(2, request);
  })
  .onRequest("session/list", ({ params }) => {
    refuseIf(params.cursor != null, "There is only one page.");
    const found = stored().filter(({ cwd }) => cwd === (params.cwd ?? cwd));
    return { sessions: found.map(({ id, cwd }) => ({ sessionId: id, cwd })) };
  })
  .onRequest("session/resume", async ({ client, params: { sessionId, replayFrom } }) => {
    refuseIf(replayFrom && replayFrom.type !== "start", "Unknown cursor.");
    const kept = !sessions.has(sessionId) && stored().find(({ id }) => id === sessionId);
    const session = kept ? new Session(2, client, kept) : find(sessionId);
    for (const update of replayFrom ? [...session.history, { sessionUpdate: "replay_complete" }] : []) await session.send(update);
    await session.become(session.work ? "running" : "idle");
    return {};
  })
  .onRequest("session/close", async ({ params }) => {
    const session = sessions.get(params.sessionId);
    sessions.delete(params.sessionId);
    session?.controller.abort();
    await session?.work;
    return {};
  })
  .onRequest("session/prompt", async ({ params: { sessionId, prompt, idempotencyKey } }) => {
    const session = find(sessionId);
    const known = session.keys.find(({ key }) => key === idempotencyKey);
    if (known) return { messageId: known.messageId };
    refuseIf(prompt.some(({ type }) => !["text", "resource_link"].includes(type)), "Unsupported content.");
    refuseIf(session.work, "The session is busy.");
    const messageId = randomUUID();
    if (idempotencyKey) session.keys.push({ key: idempotencyKey, messageId });
    for (const content of prompt) await session.record("user_message_chunk", { messageId, content });
    await session.become("running");
    session.work = session
      .converse(prompt)
      .then((stopReason) => ({ stopReason }))
      .catch((error) => ({ stopReason: "error", error: { code: -32603, message: String(error) } }))
      .then((ending) => session.become("idle", ending))
      .finally(() => (session.work = null));
    return { messageId };
  })
  .onRequest("tool_call/cancel", ({ params }) => {
    const controller = find(params.sessionId).cancellable.get(params.toolCallId);
    refuseIf(!controller, "The call cannot be cancelled.");
    controller.abort();
    return {};
  })
  .onNotification("session/cancel", ({ params }) => sessions.get(params.sessionId)?.controller.abort());

const first = v1
  .agent({ name: INFO.name })
  .onRequest("initialize", () => ({ protocolVersion: 1, agentInfo: INFO }))
  .onRequest("session/new", async (request) => {
    const opened = open(1, request);
    for (const server of request.params.mcpServers) await find(opened.sessionId).connect(server);
    return opened;
  })
  .onRequest("session/prompt", async ({ params }) => ({ stopReason: await find(params.sessionId).converse(params.prompt) }))
  .onNotification("session/cancel", ({ params }) => sessions.get(params.sessionId)?.controller.abort());

const agent = process.argv.includes("dual") ? v2.agentProtocolRouter().withV1(first).withV2(second) : second;
agent.connect(v2.ndJsonStream(Writable.toWeb(process.stdout), Readable.toWeb(process.stdin)));
process.stdin.on("end", () => process.exit());
