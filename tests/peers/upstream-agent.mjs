// Plays `events` to upstream's HarnessAgent, from `state` if given, and prints what it streamed, submitted and saved.
// usage: node upstream-agent.mjs '{"events": [...], "state": {...}, "approve": "<approval id>"}'
import { HarnessAgent } from '@ai-sdk/harness/agent';
import { jsonSchema, tool } from 'ai';

const { events, state, approve } = JSON.parse(process.argv[2]);
const submitted = [];
const saved = type => async () => ({ type, harnessId: 'scripted', specificationVersion: 'harness-v1', data: {} });
const anything = jsonSchema({ type: 'object' });

async function play({ emit }) {
  events.forEach(emit);
  const done = events.at(-1).type === 'finish' ? Promise.resolve() : new Promise(() => {});
  return { submitToolResult: async result => submitted.push(result), submitToolApproval: async () => {}, done };
}

const agent = new HarnessAgent({
  harness: {
    specificationVersion: 'harness-v1',
    harnessId: 'scripted',
    builtinTools: { bash: tool({ inputSchema: anything }) },
    doStart: async ({ sessionId }) => ({
      sessionId,
      doPromptTurn: play,
      doContinueTurn: play,
      doSuspendTurn: saved('continue-turn'),
      doDetach: saved('resume-session'),
    }),
  },
  tools: { pay: tool({ inputSchema: anything, execute: ({ sum }) => sum * 2 }) },
  toolApproval: { pay: 'user-approval' },
});
const sandboxSession = { run: async () => ({ exitCode: 0, stdout: '/box\n', stderr: '' }) };
const session = await agent.createSession({ sessionId: 's', sandboxSession, resumeFrom: state });
const toolApprovalContinuations = [{ approvalResponse: { approvalId: approve, approved: true }, toolCall: {} }];
const result = await (state
  ? agent.continueStream({ session, toolApprovalContinuations })
  : agent.stream({ session, prompt: 'go' }));
const parts = await Array.fromAsync(result.stream);
console.log(JSON.stringify({ parts, submitted, state: await session.detach() }));
