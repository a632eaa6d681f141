// Makes an ACP bridge a one-shot client: `node bridge-client.mjs AGENT PROMPT BRIDGE_COMMAND...`.
// It approves all but deleting, and SIGINT aborts the turn.
import { spawn } from "node:child_process";
import { mkdtempSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { createInterface } from "node:readline";

const [agent, text, program, ...args] = process.argv.slice(2);
const folder = mkdtempSync(`${tmpdir()}/bridge-`);
symlinkSync(agent, `${folder}/agent`);
const implementation = { executablePath: "agent", privateHome: false, args: [], envKeys: [] };
writeFileSync(`${folder}/implementation.json`, JSON.stringify(implementation));

args.push("--workdir", process.cwd(), "--bridge-state-dir", `${folder}/state`);
args.push("--implementation-dir", folder, "--bridge-type", "checked");
const env = {
  ...process.env,
  AI_SDK_ACP_BRIDGE_CONFIGURATION: "{}",
  AI_SDK_ACP_CLIENT_APP_NAME: "bridge",
  AI_SDK_ACP_CLIENT_APP_VERSION: "1",
  BRIDGE_CHANNEL_TOKEN: crypto.randomUUID(),
  BRIDGE_WS_HOST: "127.0.0.1",
  BRIDGE_WS_PORT: "0",
};
// In a group of its own, so that Ctrl-C reaches it only as an abort.
const bridge = spawn(program, args, { env, detached: true, stdio: ["ignore", "pipe", "inherit"] });
bridge.on("exit", (code) => process.exit(code ?? 1));

createInterface(bridge.stdout).once("line", (line) => {
  const socket = new WebSocket(`ws://127.0.0.1:${JSON.parse(line).port}/?agent_bridge_token=${env.BRIDGE_CHANNEL_TOKEN}`);
  const send = (frame) => socket.send(JSON.stringify(frame));
  const turn = { prompt: [{ type: "text", text }], builtinTools: [], tools: [], permissionMode: "allow-reads" };
  let isDeleting = false;
  process.on("SIGINT", () => send({ type: "abort" }));
  socket.onmessage = ({ data }) => {
    const frame = JSON.parse(data);
    if (frame.type === "bridge-hello") {
      send({ type: "start", ...turn, turnStartConfig: { version: 1, configurationFingerprint: "0", ...turn } });
    } else if (frame.rawValue?.kind === "delete") {
      isDeleting = true;
    } else if (frame.type === "tool-approval-request" && !isDeleting) {
      send({ type: "tool-approval-response", approvalId: frame.approvalId, approved: true });
    } else if (frame.type === "finish" || frame.type === "error") {
      if (frame.error) console.error(frame.error);
      send({ type: "destroy" });
    }
  };
});
