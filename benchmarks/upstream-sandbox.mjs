// A sandbox provider for upstream's harness on plain local processes, the counterpart of our `process` engine.
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs/promises";
import { createServer } from "node:net";
import path from "node:path";
import { Readable } from "node:stream";

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  server.close();
  return port;
}

async function open(id, root) {
  const [directory, home] = [path.join(root, "work"), path.join(root, "home")];
  await Promise.all([directory, home].map((folder) => fs.mkdir(folder, { recursive: true })));
  const children = [];
  const kill = (child) => {
    try {
      process.kill(-child.pid, "SIGKILL");
    } catch {}
  };
  const read = (file, encoding) => fs.readFile(path.resolve(directory, file), encoding).catch(() => null);
  const write = async ({ path: file, content }) => {
    await fs.mkdir(path.dirname(path.resolve(directory, file)), { recursive: true });
    await fs.writeFile(path.resolve(directory, file), content);
  };
  const box = {
    id,
    description: "local processes",
    defaultWorkingDirectory: directory,
    ports: [await freePort()],
    getPortEndpoint: async ({ port }) => ({ url: `ws://127.0.0.1:${port}` }),
    readTextFile: ({ path }) => read(path, "utf8"),
    readBinaryFile: ({ path }) => read(path),
    writeTextFile: write,
    writeBinaryFile: write,
    async spawn({ command, workingDirectory = ".", env }) {
      const cwd = path.resolve(directory, workingDirectory);
      const child = spawn("bash", ["-c", command], { cwd, env: { ...process.env, HOME: home, ...env }, detached: true });
      const exit = once(child, "exit").then(([code]) => ({ exitCode: code ?? 137 }));
      children.push(child);
      const [stdout, stderr] = [child.stdout, child.stderr].map((stream) => Readable.toWeb(stream));
      return { pid: child.pid, stdout, stderr, wait: () => exit, kill: async () => kill(child) };
    },
    async run(options) {
      const child = await box.spawn(options);
      const [stdout, stderr] = await Promise.all([child.stdout, child.stderr].map((s) => new Response(s).text()));
      return { ...(await child.wait()), stdout, stderr };
    },
    stop: async () => children.forEach(kill),
    destroy: () => box.stop().then(() => fs.rm(root, { recursive: true, force: true, maxRetries: 3 })),
    restricted: () => box,
  };
  return box;
}

export const localProcesses = (home) => ({
  specificationVersion: "harness-sandbox-v1",
  providerId: "local-processes",
  async createSession({ sessionId, identity, onFirstCreate }) {
    const template = path.join(home, identity);
    if (!(await fs.stat(`${template}/ready`).catch(() => null))) {
      await onFirstCreate(await open(identity, template), {});
      await fs.writeFile(`${template}/ready`, "");
    }
    const box = await open(sessionId, path.join(home, sessionId));
    await fs.symlink(`${template}/work/.harness-bootstrap`, `${box.defaultWorkingDirectory}/.harness-bootstrap`);
    return box;
  },
});
