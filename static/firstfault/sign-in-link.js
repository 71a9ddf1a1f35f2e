// A link's secret is in its fragment, which browsers never send, so no server or proxy can log it.
function takeSecret() {
  const field = document.querySelector("input[name=link]");
  field.value = location.hash.slice(1);
  field.closest("[data-paste]").hidden = field.value !== "";
}

takeSecret();
addEventListener("hashchange", takeSecret);
