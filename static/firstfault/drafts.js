// Keeps what is typed into any form until the server says that it is saved, and puts it back when the form is shown again.
// A form needs to do nothing for this. A password field is never kept, nor any field that has data-no-draft.
import { cookie, isAnswer, isChange, isOwnPage, page, person } from "./forms.js";

const PREFIX = "draft ";
const LIFETIME_MILLISECONDS = 7 * 86_400_000;
const NEVER_KEPT = "[type=password], [type=hidden], [type=file], [type=submit], [hidden], [data-no-draft], .pick input";
const CHOICES = "select, [type=checkbox], [type=radio]";
// A secret that was pasted into an ordinary field: in an address, after its name, or with a well-known prefix.
const SECRETS = /(?<=:\/\/[^\s/:]*:)[^\s/]+(?=@)|(?<=https?:\/\/)[^\s/:]+(?=@)|(?<=(?:password|secret|token|api_?key)=|Bearer )\S+|\b(?:(?:ff|hf|ghp|github_pat|whsec)_|glpat-|ATATT3)[\w+/=-]{20,}/gi;

// For each form on this page: its `key`, each field's value `before` the typing, whether it has `unsaved` text,
// the submission in which that was `sent`, and whether it `isLeaving` the page by being sent.
const states = new Map();

const fieldsOf = (form) => [...form.elements].filter((field) => field.name && field.matches("input, select, textarea") && !field.matches(NEVER_KEPT));
const isTicked = (field) => field.matches("[type=checkbox], [type=radio]");
const nameOf = (field) => (isTicked(field) ? `${field.name}=${field.value}` : field.name);
const valueOf = (field) => (isTicked(field) ? field.checked : field.value.replace(SECRETS, "[masked]"));
const read = (key) => JSON.parse(localStorage.getItem(key));
const allDrafts = () => Object.keys(localStorage).filter((key) => key.startsWith(PREFIX)).map((key) => [key, read(key)]);
const isOnPage = (key) => [...states].some(([form, state]) => state.key === key && form.isConnected);
const copyOf = (id) => document.getElementById(id).content.firstElementChild.cloneNode(true);

function setValue(field, value) {
  field[isTicked(field) ? "checked" : "value"] = value;
  for (const type of ["input", "change"]) field.dispatchEvent(new Event(type, { bubbles: true }));
}

function write(key, draft) {
  try {
    localStorage.setItem(key, JSON.stringify(draft));
  } catch {
    // The storage is full, and the form still has to work.
  }
}

// An address with an id in it says what the form is about. Any other form is about its page.
function keyOf(form) {
  const address = new URL(form.getAttribute("action") ?? form.getAttribute("hx-post") ?? "", location.href).pathname;
  const first = fieldsOf(form).find((field) => !field.matches(CHOICES));
  return first && `${PREFIX}${person} ${address} ${first.id || first.name} ${/\/\d+\//.test(address) ? "" : page}`;
}

function changedFields(form) {
  const { before } = states.get(form);
  const fields = {};
  for (const field of fieldsOf(form)) {
    const [name, value] = [nameOf(field), valueOf(field)];
    const label = field.matches(CHOICES) ? "" : field.labels[0]?.textContent.trim() || field.ariaLabel || "Text";
    if (value !== before[name]) fields[name] = { value, before: before[name], label };
  }
  return fields;
}

function keep(form) {
  if (!isOwnPage()) return;
  const { key, sent, isLeaving } = states.get(form);
  const fields = changedFields(form);
  // If a form on a page of its own is not answered, the dialog that led to it opens with the text.
  const open = form.closest("dialog")?.open ?? isLeaving;
  if (!Object.keys(fields).length) localStorage.removeItem(key);
  else write(key, { person, page, fields, sent, at: Date.now(), open });
}

function restore(form, key) {
  const draft = read(key);
  const state = { key, before: {}, sent: draft?.sent, unsaved: Boolean(draft) };
  const restored = [];
  for (const field of fieldsOf(form)) {
    const kept = draft?.fields[nameOf(field)];
    // The answer to a refused form already holds what was typed, though none of it is saved.
    state.before[nameOf(field)] = isAnswer && kept ? kept.before : valueOf(field);
    if (kept && kept.value !== valueOf(field)) restored.push({ field, kept, shown: valueOf(field) });
  }
  form.setAttribute("autocomplete", "off"); // the browser's own memory of forms would pass from person to person
  for (const { field, kept } of restored) setValue(field, kept.value);
  states.set(form, state);
  if (restored.length) sayRestored(form, restored, draft.open);
  if (draft) keep(form);
}

function sayRestored(form, restored, wasOpen) {
  const note = copyOf("draft-restored");
  const overtaken = restored.filter(({ kept, shown }) => !isAnswer && kept.label && shown && shown !== kept.before);
  note.querySelector("pre").textContent = overtaken.map(({ shown }) => shown).join("\n");
  note.querySelector("[data-overtaken]").hidden = !overtaken.length;
  note.querySelector("button").addEventListener("click", () => {
    for (const { field, shown } of restored) setValue(field, shown);
    note.remove();
  });
  form.insertBefore(note, form.querySelector(":scope > footer"));
  for (let fold = form.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  if (!wasOpen || !form.closest("dialog")) return;
  note.before(...document.querySelectorAll(".message.tone-bad")); // the dialog would cover the reason for a refusal
  form.closest("dialog").showModal();
}

// Text whose form is gone is shown for copying: on its page, on the error page that it led to, and after signing in.
function showWithoutForm() {
  for (const card of document.querySelectorAll("[data-unsaved]")) card.remove();
  const isError = document.querySelector("[data-error]");
  for (const [key, draft] of allDrafts()) {
    const texts = Object.values(draft.fields).filter(({ label, value }) => label && value);
    const isHere = draft.page === page && (isError || !isAnswer);
    if (isOnPage(key) || !texts.length || !(isHere || (draft.sent && location.pathname === "/"))) continue;
    const card = copyOf("draft-unsaved");
    card.querySelector("pre").textContent = texts.map(({ label, value }) => `${label}: ${value}`).join("\n");
    Object.assign(card.querySelector("a"), { href: draft.page, hidden: draft.page === page && !isAnswer });
    card.querySelector("button").addEventListener("click", () => {
      localStorage.removeItem(key);
      card.remove();
    });
    document.getElementById("content").prepend(card);
  }
}

function forgetFinished() {
  const saved = cookie("firstfault_saved");
  for (const state of states.values()) if (saved && state.sent === saved) state.unsaved = false;
  for (const [key, draft] of allDrafts()) {
    const isOld = Date.now() - draft.at > LIFETIME_MILLISECONDS;
    if (isOld || draft.person !== person || (saved && draft.sent === saved)) localStorage.removeItem(key);
  }
}

function restoreAll() {
  if (!isOwnPage()) return;
  forgetFinished();
  for (const form of states.keys()) if (!form.isConnected) states.delete(form);
  for (const form of document.forms) {
    const key = isChange(form) && !states.has(form) && keyOf(form);
    if (key) restore(form, key);
  }
  showWithoutForm();
}

function onTyping({ target }) {
  const state = states.get(target.form);
  if (!state) return;
  Object.assign(state, { unsaved: true, sent: undefined });
  keep(target.form);
}

function onSending({ target: form, detail: submission }) {
  if (!isOwnPage()) return;
  // A preview carries on the form that led to it, so saving the preview finishes that draft too.
  for (const [key, draft] of isAnswer ? allDrafts() : []) {
    if (draft.sent && draft.sent === sessionStorage.sent && !isOnPage(key)) write(key, { ...draft, sent: submission });
  }
  sessionStorage.sent = submission;
  if (form.matches("[data-sign-out]")) {
    states.clear();
    for (const [key] of allDrafts()) localStorage.removeItem(key);
  } else if (states.has(form)) {
    Object.assign(states.get(form), { sent: submission, isLeaving: true });
    keep(form);
  }
}

// Tabs share the storage, so a tab that is reloaded first writes its own text again.
function keepTyped() {
  for (const [form, state] of states) {
    if (state.unsaved && form.isConnected) keep(form);
    state.unsaved = false;
  }
}

// Once another tab has saved the same text, this one must not bring it back as a draft.
function onDraftChanged({ key, oldValue, newValue }) {
  for (const [form, state] of states) {
    const gone = state.key === key && !newValue && JSON.parse(oldValue);
    if (gone?.sent && JSON.stringify(gone.fields) === JSON.stringify(changedFields(form))) state.unsaved = false;
  }
}

if (person) {
  if (isOwnPage()) localStorage.person = person; // this wakes the tabs that were opened by somebody else
  document.addEventListener("DOMContentLoaded", restoreAll);
  document.addEventListener("htmx:afterSettle", restoreAll);
  document.addEventListener("input", onTyping);
  document.addEventListener("sending", onSending);
  document.addEventListener("close", ({ target }) => [...target.querySelectorAll("form")].filter((form) => states.has(form)).forEach(keep), true);
  addEventListener("pagehide", keepTyped);
  addEventListener("storage", onDraftChanged);
}
