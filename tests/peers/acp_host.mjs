// Upstream's host on our ACP bridge: `node acp_host.mjs JOB` resumes a session, runs one turn and stops it.
import { HarnessAgent } from "@ai-sdk/harness/agent";
import { createACP } from "@ai-sdk/harness-acp";
import { z } from "zod";
import { localProcesses } from "../../benchmarks/upstream-sandbox.mjs";

const { root, settings, sessionId, resumeFrom, prompt } = JSON.parse(process.argv[2]);
const box = await localProcesses(root).createSession({ sessionId, identity: "ours", onFirstCreate: () => {} });

// Our recipe has installed the agent and the bridge already.
const { spawn, readTextFile } = box;
box.readTextFile = async (file) => (/\.bootstrap-\w+\.ok$/.test(file.path) ? "" : readTextFile(file));
box.spawn = (options) => spawn({ ...options, command: options.command.replace(/^node (.*?)\/bridge\.mjs/, "sh $1/bridge") });

const agent = new HarnessAgent({
  harness: createACP(settings),
  tools: { lookup: { inputSchema: z.object({ key: z.string() }), execute: async ({ key }) => `upstream's ${key}` } },
});
try {
  const session = await agent.createSession({ sessionId, resumeFrom, sandboxSession: box });
  const { text, toolCalls } = await agent.generate({ session, prompt });
  console.log(JSON.stringify({ text, tools: toolCalls.map((call) => call.toolName), state: await session.stop() }));
} finally {
  await box.stop();
}
