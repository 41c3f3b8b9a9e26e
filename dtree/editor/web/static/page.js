// The editor as a browser's tab, talking to the server that it came from.
import { mount } from "./app.js";

const LOST = "dtree is not answering. Start it again, and open the address that it prints.";

async function send(request) {
  try {
    const reply = await fetch("api", { method: "POST", body: JSON.stringify(request) });
    if (reply.ok) return await reply.json();
  } catch {
    // The same answer as for a refusal: this server has gone.
  }
  return { error: LOST, lost: true };
}

const host = document.body.appendChild(document.createElement("div"));
host.style.cssText = "position: fixed; inset: 0";
const css = await (await fetch("editor.css")).text();
const app = mount(host, css, send, sessionStorage, (title) => (document.title = title));
setInterval(async () => document.hidden || app.notice(await send({ op: "status" })), 1000);
