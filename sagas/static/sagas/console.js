// Every page works without this. It ticks a page's rows at once, and keeps an open saga's page current.

document.addEventListener("change", ({ target }) => {
  if (!target.dataset.ticks) return;
  for (const box of target.form.querySelectorAll(`[name=${target.dataset.ticks}]`)) box.checked = target.checked;
});

async function follow() {
  const shown = document.querySelector("#saga[data-version]");
  if (!shown) return;
  const reading = shown.querySelector("details[open]") || !getSelection().isCollapsed;
  if (!document.hidden && !reading) {
    const reply = await fetch(`?known_version=${shown.dataset.version}`).catch(() => null);
    if (reply?.status === 200) {
      const fresh = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("#saga");
      if (!fresh) return; // signed out
      shown.replaceWith(fresh);
    }
  }
  setTimeout(follow, 1500);
}

setTimeout(follow, 500);
