// Keeps a test's Node process from reaching anything but this machine, whatever a package or a broken preload tries.
const net = require("node:net");

const { connect } = net.Socket.prototype;
net.Socket.prototype.connect = function (...args) {
  const [first, second] = Array.isArray(args[0]) ? args[0] : args;
  const host = (typeof first === "object" ? first.host : typeof second === "string" && second) || "localhost";
  if (!["127.0.0.1", "localhost"].includes(host)) throw new Error(`a test tried to reach ${host}`);
  return connect.apply(this, args);
};
