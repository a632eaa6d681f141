// Shows a server that runs in a sandbox, as an app with a live preview does.
import { readFile } from "node:fs/promises";
import { Sandbox } from "@vercel/sandbox";

export const dynamic = "force-dynamic";

export default async function Page() {
  const box = await Sandbox.create({ ports: [3000], persistent: false });
  await box.writeFiles([{ path: "preview.cjs", content: await readFile("preview.cjs") }]);
  const server = await box.runCommand({ cmd: "node", args: ["preview.cjs"], detached: true });
  await new Promise(async (listening) => {
    for await (const { data } of server.logs()) {
      listening();
      console.log(data.trim());
    }
  });
  console.log(`domain ${box.domain(3000)}`);
  return <iframe src={box.domain(3000)} />;
}
