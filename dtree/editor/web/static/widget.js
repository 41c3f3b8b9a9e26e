// The editor in a notebook. SOURCES holds the other files' text, since they have no address here.
const addresses = {};

function addressOf(name) {
  const link = (_, other) => `from "${addressOf(other)}"`;
  addresses[name] ??= URL.createObjectURL(
    new Blob([SOURCES[name].replace(/from "\.\/(\w+\.js)"/g, link)], { type: "text/javascript" }),
  );
  return addresses[name];
}

async function render({ model, el }) {
  const { mount } = await import(addressOf("app.js"));
  const waiting = new Map();
  const send = (request) =>
    new Promise((resolve) => {
      const ticket = Math.random().toString(36); // Every view of the widget hears every answer.
      waiting.set(ticket, resolve);
      model.send({ ticket, request });
    });
  const host = el.appendChild(document.createElement("div"));
  host.style.cssText = `height: ${model.get("height")}px; border: 1px solid #8884`;
  host.dataset.lmSuppressShortcuts = "true";
  const theme = document.body.dataset.jpThemeLight;
  if (theme) host.style.colorScheme = theme === "true" ? "light" : "dark";
  const app = mount(host, SOURCES["editor.css"], send);
  const hear = (message) => {
    if (!message.ticket) return app.notice(message);
    waiting.get(message.ticket)?.(message.answer);
    waiting.delete(message.ticket);
  };
  model.on("msg:custom", hear);
  return () => model.off("msg:custom", hear);
}

export default { render };
