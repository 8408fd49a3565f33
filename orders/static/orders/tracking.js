// Keeps the progress card current until the order has ended.
const card = document.getElementById("progress");
let shown = "";

async function refresh(pause) {
  if (card.firstElementChild.dataset.status !== "processing") return;
  try {
    const answer = await fetch("?progress");
    const html = await answer.text();
    if (answer.ok && html !== shown) card.innerHTML = shown = html;
  } catch {
    // Offline for now; the next turn tries again.
  }
  setTimeout(refresh, pause, Math.min(pause * 1.1, 3000));
}

refresh(200);
