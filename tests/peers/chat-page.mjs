// A page with `useChat`'s own class, which a test operates: each line on stdin is [action, ...arguments].
// Each is answered by a line with the page's messages and the errors since the last answer.
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { AbstractChat, DefaultChatTransport } from "ai";

const id = process.argv[2];
let api, chat, request;
const errors = [];

function newChat(messages) {
  const state = {
    status: "ready",
    messages,
    pushMessage: (message) => (state.messages = [...state.messages, message]),
    popMessage: () => (state.messages = state.messages.slice(0, -1)),
    replaceMessage: (index, message) => (state.messages = state.messages.with(index, message)),
    snapshot: (value) => structuredClone(value),
  };
  const transport = new DefaultChatTransport({ api: "", fetch: (path, options) => fetch(api + path, options) });
  return new (class extends AbstractChat {})({ id, state, transport, onError: (error) => errors.push(error.message) });
}

const actions = {
  async load(url) {
    await chat?.stop();
    api = url;
    chat = newChat(await (await fetch(`${api}/${id}`)).json());
    request = chat.resumeStream();
  },
  reconnect(url) {
    api = url;
    request = chat.resumeStream();
  },
  send(message) {
    request = chat.sendMessage(message);
  },
  async approve() {
    const { approval } = chat.lastMessage.parts.find((part) => part.state === "approval-requested");
    await chat.addToolApprovalResponse({ id: approval.id, approved: true });
    request = chat.sendMessage();
  },
  async answer(output) {
    const { toolCallId } = chat.lastMessage.parts.find((part) => part.state === "input-available");
    await chat.addToolOutput({ toolCallId, output });
    request = chat.sendMessage();
  },
  async until(text) {
    while (!errors.length && !JSON.stringify(chat.messages).includes(text)) await sleep(20);
  },
  wait: () => request,
};

for await (const line of createInterface({ input: process.stdin })) {
  const [action, ...rest] = JSON.parse(line);
  await actions[action](...rest);
  console.log(JSON.stringify({ messages: chat.messages, errors: errors.splice(0) }));
}
process.exit();
