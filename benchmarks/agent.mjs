// The scripted ACP agent that both stacks run. A prompt is a word and a number, such as "stream 20000".
import { spawn } from "node:child_process";
import { once } from "node:events";

const lines = (stream, onMessage) => {
  let rest = "";
  stream.setEncoding("utf8").on("data", (chunk) => {
    if (!chunk.includes("\n")) return void (rest += chunk);
    const whole = (rest + chunk).split("\n");
    rest = whole.pop();
    for (const line of whole) onMessage(JSON.parse(line));
  });
};
const encode = (message) => JSON.stringify({ jsonrpc: "2.0", ...message }) + "\n";
const update = (update) => encode({ method: "session/update", params: { sessionId: "s", update } });
const text = (text) => update({ sessionUpdate: "agent_message_chunk", content: { type: "text", text } });
const write = async (data) => process.stdout.write(data) || once(process.stdout, "drain");
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const now = () => performance.timeOrigin + performance.now();

let callMcp;
async function connect(server) {
  const env = { ...process.env, ...Object.fromEntries(server.env.map(({ name, value }) => [name, value])) };
  const child = spawn(server.command, server.args, { env, stdio: ["pipe", "pipe", "inherit"] });
  const waiting = new Map();
  let id = 0;
  lines(child.stdout, (message) => waiting.get(message.id)?.(message.result));
  callMcp = (method, params) =>
    new Promise((resolve) => {
      waiting.set(++id, resolve);
      child.stdin.write(encode({ id, method, params }));
    });
  await callMcp("initialize", { protocolVersion: "2025-06-18", capabilities: {}, clientInfo: { name: "a", version: "1" } });
  child.stdin.write(encode({ method: "notifications/initialized" }));
  await callMcp("tools/list", {});
}

const call = (toolCallId, fields) =>
  update({ sessionUpdate: "tool_call", toolCallId, title: "Run", kind: "execute", status: "in_progress", ...fields });
const result = (toolCallId, rawOutput) =>
  update({ sessionUpdate: "tool_call_update", toolCallId, status: "completed", rawOutput });

const scripts = {
  async stream(count) {
    for (let sent = 0; sent < count; sent += 100) {
      let batch = "";
      for (let n = sent; n < Math.min(sent + 100, count); n++) batch += text(`word${n % 1000} `);
      await write(batch);
    }
  },
  async host_tool(count) {
    const times = [];
    for (let n = 0; n < count; n++) {
      const start = performance.now();
      await callMcp("tools/call", { name: "double", arguments: { n } });
      times.push(performance.now() - start);
    }
    await write(text(String(times.sort((a, b) => a - b)[count >> 1])));
  },
  async tool_event(ms) {
    await sleep(20);
    await write(call("c", { rawInput: { sent: now() } }));
    await sleep(ms);
    await write(result("c", "done"));
  },
  async tool_calls(count) {
    for (let n = 0; n < count; n++) await write(call(`c${n}`, { rawInput: { n } }) + result(`c${n}`, "done"));
  },
  tool_result: (bytes) => write(call("c", { rawInput: {} }) + result("c", "x".repeat(bytes))),
  bridge_pid: () => write(text(String(process.ppid))),
  async hang() {
    await write(text(String(process.ppid)));
    await sleep(120_000);
  },
};

const methods = {
  initialize: () => ({ protocolVersion: 1, agentCapabilities: {}, authMethods: [] }),
  async "session/new"({ mcpServers }) {
    if (process.argv.includes("--mcp")) await connect(mcpServers.at(-1));
    return { sessionId: "s" };
  },
  async "session/prompt"({ prompt }) {
    const [name, number] = prompt.at(-1).text.split(" ");
    await scripts[name](Number(number));
    return { stopReason: "end_turn" };
  },
};

lines(process.stdin, async ({ id, method, params }) => {
  if (id !== undefined) await write(encode({ id, result: await methods[method](params) }));
});
process.stdin.on("end", () => process.exit());
