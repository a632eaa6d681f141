// Runs in the sandbox. Like a dev server's, its page opens a WebSocket back to it. The page then says what it got.
const { createHash } = require("node:crypto");
const { createServer } = require("node:http");

const PAGE = `<script>
new WebSocket(location.origin.replace("http", "ws")).onmessage = ({ data }) => fetch("/got/" + data);
</script>`;

const server = createServer((request, response) => {
  if (request.url.startsWith("/got/")) console.log(`the browser got ${request.url.slice(5)} at ${request.headers.referer}`);
  response.setHeader("content-type", "text/html").end(PAGE);
});
server.on("upgrade", ({ headers }, socket) => {
  const accept = createHash("sha1").update(`${headers["sec-websocket-key"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`);
  socket.write("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n");
  socket.write(`Sec-WebSocket-Accept: ${accept.digest("base64")}\r\n\r\n`);
  socket.write("\x81\x06reload", "latin1");
});
server.listen(3000, () => console.log("listening"));
