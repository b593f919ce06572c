// Shows one photo at a time. Nothing is called saved before the server has said so.
// A decision is a caption, SKIPPED or null. The address holds the photo's key.
const SKIPPED = "";
const POLL_MILLISECONDS = 400;
const SPLITS = { train: "Training photo", val: "Validation photo", test: "Test photo" };
const box = byId("caption");
const viewer = new Viewer(document.querySelector(".viewer"));
let view = { item: null };
let isBusy = false;
let isPhotoShown = false;
let typed = null; // the person's own text, which the arrow keys return to
let polling;

// A tab keeps its unsaved text and its steps to undo through a reload.
const kept = {
  get: (name) => JSON.parse(sessionStorage.getItem(location.pathname + name)),
  set: (name, value) => sessionStorage.setItem(location.pathname + name, JSON.stringify(value)),
};

function tell(message, isProblem = false) {
  byId("status").textContent = message;
  byId("status").classList.toggle("problem", isProblem);
}

/** Returns the status and the answer of a request, or throws an error that says what to do. */
async function ask(key, change) {
  const options = change && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(change),
  };
  const response = await fetch(`items/${encodeURIComponent(key)}`, options).catch(() => null);
  if (!response || response.status === 403) {
    throw new Error("The review has ended. Run the command again, and open the address that it prints.");
  }
  const answer = await response.json().catch(() => ({}));
  if (!response.ok && ![404, 409].includes(response.status)) {
    throw new Error(answer.error ?? `The server answered ${response.status}.`);
  }
  return [response.status, answer];
}

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className, dir: "auto" });
}

const offered = () => view.item.decision || view.item.captions[0] || "";
const isEdited = () => view.item !== null && box.value !== offered();

function setText(text) {
  box.value = text;
  box.focus({ preventScroll: true });
  showText();
}

function showText() {
  const { key, captions, decision } = view.item;
  kept.set(key, isEdited() ? box.value : null);
  byId("save").firstChild.textContent = captions.includes(box.value) ? "Accept" : "Save";
  byId("skip").firstChild.textContent = decision === null ? "Skip" : "Forward";
  for (const button of byId("beams").children) {
    button.setAttribute("aria-pressed", button.textContent === box.value);
  }
}

function showFacts() {
  const { item, saved, skipped, left, uncaptioned, unreadable } = view;
  const counts = { saved, skipped, left, "still being captioned": uncaptioned, unreadable };
  byId("progress").textContent = Object.entries(counts)
    .filter(([name, count]) => count || ["saved", "left"].includes(name))
    .map(([name, count]) => `${count.toLocaleString("en")} ${name}`)
    .join(" · ");
  byId("editor").hidden = !item;
  byId("waiting").hidden = Boolean(item) || !left;
  byId("finished").hidden = Boolean(item || left);
  byId("back").disabled = !view.previous;
  byId("undo").disabled = !kept.get("steps")?.length;
  if (!item) return;
  const tags = [
    item.decision !== null && (item.decision === SKIPPED ? "Skipped" : "Saved"),
    item.confidence !== null && `${Math.round(100 * item.confidence)}% confident`,
    item.match !== null && `match ${(100 * item.match).toFixed(1)}`,
    item.unfamiliar && "Unfamiliar",
    SPLITS[item.split],
  ];
  byId("name").textContent = item.name;
  byId("tags").replaceChildren(...tags.filter(Boolean).map((tag) => element("span", tag, "tag")));
  byId("beams").replaceChildren(...item.captions.map((caption) => element("button", caption)));
  byId("choices").hidden = item.captions.length < 2;
  byId("others").replaceChildren(...item.others.map((caption) => element("p", caption)));
  byId("context").hidden = !item.others.length;
}

/** Shows the photo of this key, or the next. `entry` is how the history gets its address. */
async function show(key, entry = "pushState") {
  clearTimeout(polling);
  let [status, answer] = await ask(key || "next");
  if (status === 404) [status, answer] = await ask("next");
  view = answer;
  const { item } = view;
  const address = item ? `#${item.key}` : "";
  if (location.hash !== address) history[entry](null, "", address || location.pathname);
  // The photo comes first, so that no caption stands beside the photo before it.
  if (item) isPhotoShown = await viewer.show(`photos/large/${item.key}`, item.name);
  showFacts();
  if (item) {
    const draft = kept.get(item.key);
    typed = draft ?? item.decision;
    setText(draft ?? offered());
  }
  if (item ? item.awaits_model : view.left) polling = setTimeout(poll, POLL_MILLISECONDS);
}

/** Waits for the first captioned photo, or for the model's captions of the one that is shown. */
async function poll() {
  if (isBusy) return void (polling = setTimeout(poll, POLL_MILLISECONDS));
  if (!view.item) return act(() => show(null, "replaceState"));
  const shown = view;
  const [, answer] = await ask(shown.item.key).catch(() => []);
  if (!answer?.item || view !== shown) return;
  const wasEmpty = !box.value;
  view.item = { ...answer.item, decision: view.item.decision };
  showFacts();
  if (wasEmpty) setText(offered());
  else showText();
  if (view.item.awaits_model) polling = setTimeout(poll, POLL_MILLISECONDS);
}

/** Has a decision written. Returns what was stored, or throws an error. */
async function store(key, decision, was) {
  const [status, answer] = await ask(key, { decision, was }).catch((error) => {
    throw new Error(`Not saved. ${error.message}`);
  });
  if (status === 200) return answer.decision;
  if (view.item?.key === key) view.item.decision = answer.decision;
  const other = answer.decision ? `saved “${answer.decision}”` : "changed this photo's decision";
  const message = `Not saved, because another tab has ${other}. Save again to replace that.`;
  throw Object.assign(new Error(message), { isConflict: true });
}

async function decide(decision) {
  const { key, name, decision: was } = view.item;
  const stored = await store(key, decision, was);
  kept.set(key, null);
  if (stored !== was) kept.set("steps", [...(kept.get("steps") ?? []), { key, was, stored }].slice(-200));
  tell(stored === SKIPPED ? `Skipped ${name}.` : `Saved ${name}.`);
  await show(was === null ? null : view.following);
}

const actions = {
  async save() {
    if (!box.value.trim()) throw new Error("Write a caption, or skip the photo.");
    // Nobody can have judged a caption of a photo that is not there.
    if (!isPhotoShown && !isEdited()) throw new Error("The photo cannot be shown. Skip it.");
    await decide(box.value);
  },
  skip: () => (view.item.decision === null ? decide(SKIPPED) : show(view.following)),
  back: () => view.previous && show(view.previous),
  async undo() {
    const steps = kept.get("steps") ?? [];
    const step = steps.pop();
    if (!step) return tell("There is nothing to undo.");
    await store(step.key, step.was, step.stored).catch((error) => {
      if (error.isConflict) kept.set("steps", steps);
      throw error;
    });
    kept.set("steps", steps);
    await show(step.key);
    typed = step.stored || typed; // an undone text is still one arrow key away
    tell(`Undid the decision on ${view.item.name}.`);
  },
  zoom: () => viewer.toggleZoom(),
};

/** Runs one action at a time, so that a quick second key cannot decide on an unseen photo. */
async function act(action) {
  if (isBusy) return;
  isBusy = box.readOnly = true;
  try {
    await action();
  } catch (error) {
    tell(error.message, true);
  } finally {
    isBusy = box.readOnly = false;
  }
}

function cycle(step) {
  const texts = [...new Set([...view.item.captions, typed].filter(Boolean))];
  if (texts.length) setText(texts.at((texts.indexOf(box.value) + step) % texts.length));
}

function actionOf(event) {
  if (event.code === "KeyZ" && event.altKey && !event.ctrlKey) return "zoom";
  // While the text has changes, the key undoes those, as it does anywhere.
  const isUndo = event.key === "z" && (event.ctrlKey || event.metaKey);
  if (isUndo) return isEdited() ? null : "undo";
  if (event.key === "Enter") return event.target.closest("a, button") ? null : "save";
  return { PageDown: "skip", PageUp: "back" }[event.key];
}

document.addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  const name = actionOf(event);
  const step = !event.shiftKey && { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!name && !step) return;
  event.preventDefault();
  if (!view.item && !["back", "undo"].includes(name)) return;
  if (step) return isBusy || cycle(step);
  if (!event.repeat) act(actions[name]);
});
document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (isBusy) return;
  if (button?.parentElement.id === "beams") setText(button.textContent);
  else if (button) act(actions[button.dataset.as ?? button.id]);
  if (button || event.target.closest(".viewer")) box.focus({ preventScroll: true });
});
box.addEventListener("input", () => {
  typed = box.value;
  showText();
});
const followAddress = () => act(() => show(location.hash.slice(1), "replaceState"));
addEventListener("popstate", followAddress);
followAddress();
