// Talks to URL through the class behind `useChat`: sends each PROMPT, answers whatever pauses, prints the messages.
// usage: node use-chat.mjs URL approve|deny PROMPT...
import { AbstractChat, DefaultChatTransport, getToolName, isToolUIPart } from 'ai';

const [api, verdict, ...prompts] = process.argv.slice(2);

const state = {
  status: 'ready',
  error: undefined,
  messages: [],
  pushMessage: message => (state.messages = [...state.messages, message]),
  popMessage: () => (state.messages = state.messages.slice(0, -1)),
  replaceMessage: (index, message) => (state.messages = state.messages.with(index, message)),
  snapshot: value => structuredClone(value),
};
const errors = [];
const chat = new (class extends AbstractChat {})({
  state,
  transport: new DefaultChatTransport({ api }),
  onError: error => errors.push(error.message),
});

const waits = part => part.state === 'approval-requested' || (part.state === 'input-available' && !part.providerExecuted);

for (const text of prompts) {
  await chat.sendMessage({ text });
  for (let part; chat.status !== 'error' && (part = chat.lastMessage.parts.filter(isToolUIPart).find(waits)); ) {
    if (part.state === 'approval-requested') {
      await chat.addToolApprovalResponse({ id: part.approval.id, approved: verdict === 'approve' });
    } else {
      await chat.addToolOutput({ tool: getToolName(part), toolCallId: part.toolCallId, output: 'from the browser' });
    }
    await chat.sendMessage();
  }
}
console.log(JSON.stringify({ messages: chat.messages, errors }));
