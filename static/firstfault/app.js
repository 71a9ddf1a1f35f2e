// Small behaviours that any page can ask for with a data attribute. Loaded before the first paint, for the theme.
"use strict";

const root = document.documentElement;
if (localStorage.theme) root.dataset.theme = localStorage.theme;

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  // Choosing the system's own theme goes back to following it.
  if (root.dataset.theme === system) localStorage.removeItem("theme");
  else localStorage.theme = root.dataset.theme;
}

async function copy(button) {
  const source = document.getElementById(button.dataset.copy);
  if (!navigator.clipboard) {
    // Browsers offer no clipboard over plain HTTP; leave the text ready for Ctrl-C.
    source.hidden = false;
    getSelection().selectAllChildren(source);
    return;
  }
  await navigator.clipboard.writeText(source.textContent);
  sayCopied(button);
}

function sayCopied(label) {
  label.dataset.label ??= label.textContent;
  label.ariaLive = "polite";
  label.textContent = "Copied";
  setTimeout(() => (label.textContent = label.dataset.label), 1500);
}

// Browsers offer no clipboard over plain HTTP, but they still copy a selection.
function copyBySelecting(text, html) {
  const area = Object.assign(document.createElement("textarea"), { value: text, className: "unseen" });
  const focused = document.activeElement;
  document.body.append(area);
  area.select();
  area.addEventListener("copy", (event) => {
    if (!html) return;
    event.clipboardData.setData("text/plain", text);
    event.clipboardData.setData("text/html", html);
    event.preventDefault();
  });
  const copied = document.execCommand("copy");
  area.remove();
  focused.focus();
  if (!copied) throw new Error("The browser refused to copy.");
}

// Copies what a link leads to. If that fails, the link is followed, which shows the text or the reason.
async function copyLinked(link) {
  const read = (address) => fetch(address).then((answer) => (answer.ok ? answer.text() : Promise.reject(new Error(answer.statusText))));
  // A rich editor, such as Jira Cloud's, pastes the HTML, and a plain one the text.
  const forms = { "text/plain": read(link.href), ...(link.dataset.copyHtml && { "text/html": read(link.dataset.copyHtml) }) };
  const blobs = () => Object.fromEntries(Object.entries(forms).map(([type, text]) => [type, text.then((all) => new Blob([all], { type }))]));
  try {
    if (!navigator.clipboard) copyBySelecting(...(await Promise.all(Object.values(forms))));
    // Safari writes only in the click itself, so it is given the promises.
    else await navigator.clipboard.write([new ClipboardItem(blobs())]);
    sayCopied(link.lastElementChild);
  } catch {
    location.href = link.href;
  }
}

function countPicked(form) {
  const boxes = [...form.querySelectorAll("tbody .pick input")];
  const picked = boxes.filter((box) => box.checked).length;
  form.querySelector("[data-picked]").textContent = `${picked} selected`;
  Object.assign(form.querySelector("[data-pick-all]"), { checked: picked === boxes.length, indeterminate: picked > 0 && picked < boxes.length });
}

// j and k move through a list's rows, Enter opens one, and x selects it.
function moveInList(key) {
  const links = [...document.querySelectorAll("tbody a.open")];
  const row = document.activeElement.closest("tr");
  const at = links.findIndex((link) => row?.contains(link));
  if (key === "x") row?.querySelector(".pick input")?.click();
  else links[Math.max(0, at + (key === "j" ? 1 : -1))]?.focus();
}

document.addEventListener("click", (event) => {
  const { target } = event;
  const linked = target.closest("[data-copy-linked]");
  if (linked && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    copyLinked(linked);
  }
  if (target.closest("[data-switch-theme]")) switchTheme();
  if (target.closest("[data-copy]")) copy(target.closest("[data-copy]"));
  if (target.closest("[data-open]")) document.getElementById(target.closest("[data-open]").dataset.open).showModal();
  if (target.closest("[data-close]")) target.closest("dialog").close();
  if (target.closest("[data-print]")) print();
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(target) && !target.closest("[data-open]");
});

document.addEventListener("change", ({ target }) => {
  if (target.matches("form[data-filters] select, form[data-filters] [type=checkbox]")) target.form.requestSubmit();
  if (target.matches("[data-pick-all]")) for (const box of target.form.querySelectorAll(".pick input")) box.checked = target.checked;
  if (target.matches("#queue .pick input")) countPicked(target.form);
});

// Text that is cut short shows in full under the pointer.
document.addEventListener("pointerover", ({ target }) => {
  const text = target.closest(".cut, .clamp, .quote code");
  if (text && (text.scrollWidth > text.clientWidth || text.scrollHeight > text.clientHeight)) text.title ||= text.innerText;
});

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

// Keeps empty filters out of the address. "All clusters" stays in, so that the last choice of a cluster is forgotten.
document.addEventListener("formdata", ({ target, formData }) => {
  if (!target.matches("[data-filters]")) return;
  for (const [name, value] of [...formData]) if (value === "" && name !== "cluster") formData.delete(name);
}, true);

// data-key="n" makes a key press a link, or focus a field.
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") document.querySelector(".menu[open]")?.removeAttribute("open");
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.target.matches("textarea")) event.target.form.requestSubmit();
  // Enter in a checkbox would send its form by the first button, whatever that does.
  if (event.key === "Enter" && event.target.matches(".pick input")) event.preventDefault();
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input:not([type=checkbox]), select, textarea, dialog *")) return;
  if (["j", "k", "x"].includes(event.key)) moveInList(event.key);
  const element = [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key === event.key);
  if (!element) return;
  event.preventDefault();
  if (element.matches("input")) element.select();
  else element.click();
});

// On a phone tabs and chips scroll sideways; start at the current one.
document.addEventListener("DOMContentLoaded", () => {
  for (const tab of document.querySelectorAll(".tabs [aria-current], .chips.scrolls [aria-current]")) {
    tab.parentElement.scrollLeft = tab.offsetLeft - (tab.parentElement.clientWidth - tab.clientWidth) / 2;
  }
});

document.addEventListener("DOMContentLoaded", () => {
  const line = document.querySelector(".log [aria-current]");
  if (!line) return;
  const log = line.closest(".log");
  log.scrollTop += line.getBoundingClientRect().top - log.getBoundingClientRect().top - log.clientHeight / 3;
  log.focus({ preventScroll: true });
});
