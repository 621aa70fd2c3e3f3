// Reports an unreachable server, and reloads the tab if its session has ended. It is concatenated after page.js.
// Streamlit alone would attach the old page to a new session, which knows none of its fragments and repeats its last action.

const POLL_INTERVAL_MS = 1000;
const NOTICE_DURATION_MS = 15_000;
const NOTICE_STORAGE_KEY = "samplerlab-notice";

function showNotice(text, button) {
  const notice = document.getElementById("connection-notice") ?? document.body.appendChild(document.createElement("div"));
  Object.assign(notice, { id: "connection-notice", role: "status", textContent: text });
  if (button) notice.append(Object.assign(document.createElement("button"), button));
  return notice;
}

const hideNotice = () => document.getElementById("connection-notice")?.remove();

class ConnectionMonitor {
  typedTexts = new Map(); // by field

  constructor({ launchId, sessionId }) {
    Object.assign(this, { launchId, sessionId, app: document.querySelector("[data-test-connection-state]") });
    new MutationObserver(() => this.waitForServer()).observe(this.app, { attributeFilter: ["data-test-connection-state"] });
    document.addEventListener("input", ({ target }) => {
      if (target.matches("textarea, [type=text]:not([role=combobox])") && !target.closest(".sl")) this.typedTexts.set(target, target.value);
    });
    const text = sessionStorage.getItem(NOTICE_STORAGE_KEY);
    sessionStorage.removeItem(NOTICE_STORAGE_KEY);
    if (!text) return;
    const notice = showNotice(text, { textContent: "Dismiss", onclick: hideNotice });
    setTimeout(() => this.isWaiting || notice.remove(), NOTICE_DURATION_MS);
  }

  isConnected() {
    return this.app.dataset.testConnectionState === "CONNECTED";
  }

  async waitForServer() {
    if (this.isWaiting || this.isConnected()) return;
    this.isWaiting = true;
    const url = location.href;
    // A field that was removed while the session was alive held nothing that is still needed.
    for (const field of this.typedTexts.keys()) if (!field.isConnected) this.typedTexts.delete(field);
    for (;;) {
      const wasConnected = this.isConnected();
      const response = await fetch(`samplerlab/session?id=${this.sessionId}`, { cache: "no-store" }).catch(() => null);
      const session = response?.ok ? await response.json().catch(() => null) : null;
      if (response?.status === 403) return this.restoreTab("The server's access key has changed.", url);
      if (session && session.launchId !== this.launchId) return this.restoreTab("The server has restarted.", url);
      if (session && wasConnected && !session.isActive) return this.restoreTab("The connection was lost for too long.", url);
      if (session?.isActive && this.isConnected()) break;
      if (!session) showNotice("Sampler Lab's server is not responding. This tab will reconnect when it is back.");
      await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
    }
    this.isWaiting = false;
    hideNotice();
  }

  // The settings are in the URL. Typed text that is not there would be lost, so then the user decides when to reload.
  restoreTab(reason, url) {
    const reload = () => {
      sessionStorage.setItem(NOTICE_STORAGE_KEY, `${reason} This tab was reloaded with its settings.`);
      history.replaceState(null, "", url);
      location.reload();
    };
    const savedValues = ["", ...new URL(url).searchParams.values()];
    const unsavedTexts = [...this.typedTexts.values()].filter((text) => !savedValues.includes(text));
    if (!unsavedTexts.length) return reload();
    const notice = showNotice(`${reason} Copy any typed text that you want to keep, then reload.`, { textContent: "Reload", onclick: reload });
    // The notice holds the texts, since the new session resets the fields themselves.
    const properties = { readOnly: true, ariaLabel: "Typed text" };
    notice.append(...unsavedTexts.map((value) => Object.assign(document.createElement("textarea"), properties, { value })));
  }
}

export default function ({ data }) {
  window.connectionMonitor ??= new ConnectionMonitor(data);
}
