// Upstream's side of each measure: `node upstream.mjs HOME SETTINGS MEASURE SIZE` prints one number.
import { readFileSync } from "node:fs";
import { localProcesses } from "./upstream-sandbox.mjs";

const peer = (name) => import(new URL(`../tests/peers/node_modules/${name}`, import.meta.url));
const { HarnessAgent } = await peer("@ai-sdk/harness/dist/agent/index.js");
const { createACP } = await peer("@ai-sdk/harness-acp/dist/index.js");
const { z } = await peer("zod/index.js");

const [home, settings, measure, size] = process.argv.slice(2);
const now = () => performance.timeOrigin + performance.now();
const median = (values) => values.sort((a, b) => a - b)[values.length >> 1];
const peak = (pid) => Number(/VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1]) / 1024;

async function inSession(withTool, work) {
  const agent = new HarnessAgent({
    harness: createACP({ ...JSON.parse(settings), args: withTool ? ["--mcp"] : [] }),
    sandbox: localProcesses(home),
    tools: withTool ? { double: { inputSchema: z.object({ n: z.number() }), execute: async ({ n }) => 2 * n } } : {},
  });
  const started = now();
  const session = await agent.createSession();
  const generate = (prompt) => agent.generate({ session, prompt });
  const stream = async (prompt) => (await agent.stream({ session, prompt })).fullStream;
  try {
    return await work({ generate, stream, started });
  } finally {
    await session.destroy();
  }
}

const warm = (withTool, work) => inSession(withTool, async (s) => (await s.generate("stream 1"), work(s)));

async function timeOf(work) {
  const start = now();
  await work();
  return now() - start;
}

async function countDeltas(parts) {
  let count = 0;
  for await (const part of parts) count += part.type === "text-delta";
  if (count !== Number(size)) throw new Error(`${count} deltas arrived`);
}

async function firstDelta(withTool) {
  const once = () =>
    inSession(withTool, async ({ stream, started }) => {
      let elapsed;
      for await (const part of await stream("stream 1")) if (part.type === "text-delta") elapsed = now() - started;
      return elapsed;
    });
  await once();
  return median([await once(), await once(), await once()]);
}

const generated = (script) => () => warm(false, ({ generate }) => timeOf(() => generate(`${script} ${size}`)));

const measures = {
  stream: () => warm(false, async (s) => (1000 * size) / (await timeOf(async () => countDeltas(await s.stream(`stream ${size}`))))),
  turn: () =>
    warm(false, async ({ generate }) => {
      const times = [];
      for (let n = 0; n < size; n++) times.push(await timeOf(() => generate("stream 1")));
      return median(times);
    }),
  host_tool: () => warm(true, async ({ generate }) => Number((await generate(`host_tool ${size}`)).text)),
  first_delta: () => firstDelta(false),
  first_delta_tool: () => firstDelta(true),
  tool_event: () =>
    warm(false, async ({ stream }) => {
      let delay;
      for await (const part of await stream(`tool_event ${size}`)) if (part.type === "tool-call") delay = now() - part.input.sent;
      return delay;
    }),
  memory: () =>
    warm(false, async ({ generate, stream }) => {
      await countDeltas(await stream(`stream ${size}`));
      return peak(process.pid) + peak((await generate("bridge_pid")).text);
    }),
  crash_notice: () =>
    warm(false, async ({ stream }) => {
      let killed;
      for await (const part of await stream("hang")) {
        if (part.type === "text-delta") (killed = now()), process.kill(Number(part.text), "SIGKILL");
        if (part.type === "error") return now() - killed;
      }
    }),
  generate: generated("stream"),
  tool_calls: generated("tool_calls"),
  tool_result: generated("tool_result"),
};

// Upstream reconnects on timers that do not keep Node running.
setInterval(() => {}, 1000);
console.log(await measures[measure]());
process.exit();
