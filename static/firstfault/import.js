// Collects files and folders with their relative paths, and sends them with a progress bar.
"use strict";

const form = document.getElementById("import");
const drop = form.querySelector(".drop");
const chosen = []; // each a relative path and a File; two files may have one name

function say(problem) {
  const notice = document.getElementById("problem");
  notice.textContent = problem;
  notice.hidden = !problem;
}

function showChosen() {
  const paths = chosen.map(([path]) => path);
  const bytes = chosen.reduce((sum, [, file]) => sum + file.size, 0);
  const size = bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
  document.getElementById("chosen").hidden = !paths.length;
  document.getElementById("chosen-count").textContent = `${paths.length} file${paths.length === 1 ? "" : "s"}, ${size}`;
  document.getElementById("chosen-names").textContent =
    [...paths.slice(0, 6), ...(paths.length > 6 ? [`and ${paths.length - 6} more`] : [])].join("\n");
  say("");
}

async function collect(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    chosen.push([entry.fullPath.slice(1), file]);
    return;
  }
  // A reader gives a folder's entries in batches, until one comes back empty.
  const reader = entry.createReader();
  const nextBatch = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
  for (let batch = await nextBatch(); batch.length; batch = await nextBatch()) await Promise.all(batch.map(collect));
}

function send() {
  const body = new FormData(form);
  body.delete("file");
  for (const [path, file] of chosen) {
    body.append("file", file);
    body.append("path", path);
  }
  const progress = form.querySelector("progress");
  const button = form.querySelector(".primary");
  const request = new XMLHttpRequest(); // fetch does not report the progress of an upload
  request.upload.onprogress = ({ loaded, total }) => (progress.value = loaded / total);
  request.onloadend = () => {
    const isSignedOut = request.response?.body.dataset.person === "";
    if (request.status === 200 && request.responseURL !== form.action && !isSignedOut) return location.assign(request.responseURL);
    progress.hidden = true;
    button.disabled = false;
    // The page stays, so that the files need not be chosen again.
    if (request.status === 200 && isSignedOut) return document.dispatchEvent(new Event("signedOut"));
    const errors = [...(request.response?.querySelectorAll("#import [role=alert], #import .errorlist") ?? [])];
    const refusal = request.status ? `The server refused the upload (HTTP ${request.status}).` : "The server could not be reached.";
    say(errors.map((error) => error.textContent).join(" ").trim() || `${refusal} Nothing was imported.`);
  };
  request.open("POST", form.action);
  request.responseType = "document";
  request.send(body);
  progress.hidden = false;
  button.disabled = true;
}

form.addEventListener("change", ({ target }) => {
  if (target.type !== "file") return;
  for (const file of target.files) chosen.push([file.webkitRelativePath || file.name, file]);
  target.value = "";
  showChosen();
});

form.elements.cluster.addEventListener("input", showZone);
function showZone() {
  const name = form.elements.cluster.value.toLowerCase();
  const known = [...form.elements.cluster.list.options].some((option) => option.value.toLowerCase() === name);
  form.elements.timezone?.closest(".field").toggleAttribute("hidden", known);
}
showZone();

document.addEventListener("dragover", (event) => {
  event.preventDefault();
  drop.classList.add("over");
});
document.addEventListener("dragleave", () => drop.classList.remove("over"));
document.addEventListener("drop", async (event) => {
  event.preventDefault();
  drop.classList.remove("over");
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  try {
    await Promise.all(items.map((item) => {
      const entry = item.webkitGetAsEntry();
      return entry ? collect(entry) : chosen.push([item.getAsFile().name, item.getAsFile()]);
    }));
    showChosen();
  } catch (error) {
    showChosen();
    say(`Some files could not be read: ${error.message}`);
  }
});

document.getElementById("forget").addEventListener("click", () => {
  chosen.length = 0;
  showChosen();
});

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const most = Number(form.dataset.mostFiles);
  if (!chosen.length) say("Choose at least one file.");
  else if (chosen.length > most) say(`One import takes up to ${most} files. Pack them into a tar or zip archive and send that.`);
  else send();
});
