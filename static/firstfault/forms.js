// Sending any form that changes something: once, with a valid token, and only as the person who filled it in.
// The server's half is in webapp/pages/submissions.py and webapp/accounts/sessions.py.

const BUSY_MILLISECONDS = 10_000;

export const person = document.body.dataset.person;
// The answer to a form has no address that can be opened again, so it counts as the page that the form was on.
export const isAnswer = !("reopens" in document.body.dataset);
export const page = (isAnswer && sessionStorage.page) || location.pathname + location.search;

export const cookie = (name) => document.cookie.split("; ").find((each) => each.startsWith(`${name}=`))?.slice(name.length + 1);
export const isChange = (form) => form.getAttribute("method")?.toLowerCase() === "post" || form.matches("[hx-post]");
// False on a page that was loaded for somebody else than the person who has signed in since.
export const isOwnPage = () => !person || (cookie("firstfault_person") ?? person) === person;

const submissions = new WeakMap();

// It names one filling-in of one form, so the server can tell a second click from a second change.
function submissionOf(form) {
  if (!submissions.has(form)) submissions.set(form, crypto.getRandomValues(new Uint32Array(3)).join("-"));
  return submissions.get(form);
}

// Every way of sending a form passes through here: the browser's own, htmx's and a script's.
document.addEventListener("formdata", ({ target: form, formData }) => {
  if (!isChange(form)) return;
  // Signing in replaces the token, also for the tabs that were already open.
  if (isOwnPage() && cookie("csrftoken")) formData.set("csrfmiddlewaretoken", cookie("csrftoken"));
  if (!person) return;
  formData.set("submission", submissionOf(form));
  formData.set("came_from", page);
  form.dispatchEvent(new CustomEvent("sending", { bubbles: true, detail: submissionOf(form) }));
}, true);

document.addEventListener("htmx:afterRequest", ({ target }) => submissions.delete(target.closest?.("form")));

// On the window, this comes after every listener that may call the sending off.
addEventListener("submit", (event) => {
  const form = event.target;
  if (!isChange(form) || event.defaultPrevented) return;
  form.ariaBusy = "true";
  setTimeout(() => (form.ariaBusy = null), BUSY_MILLISECONDS); // the person may have stopped the browser
});
addEventListener("submit", (event) => {
  if (!event.target.ariaBusy) return;
  event.preventDefault();
  event.stopPropagation();
}, true);

// A request in the background found the session ended. The page stays, so that even a typed secret is not lost.
document.addEventListener("signedOut", () => (document.getElementById("signed-out").hidden = false));
document.addEventListener("htmx:beforeOnLoad", () => (document.getElementById("signed-out").hidden = true));

function leaveIfNotOwn() {
  if (isOwnPage()) return;
  document.body.hidden = true;
  if (isAnswer) location.replace(page);
  else location.reload();
}

function arrive() {
  if (!isAnswer) sessionStorage.page = page;
  for (const form of document.forms) form.ariaBusy = null;
  leaveIfNotOwn();
}

arrive();
addEventListener("pageshow", ({ persisted }) => persisted && arrive()); // by the Back button
for (const type of ["storage", "focus"]) addEventListener(type, leaveIfNotOwn);
