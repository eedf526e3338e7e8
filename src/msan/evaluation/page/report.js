const MAX_ZOOM = 16;

for (const viewer of document.querySelectorAll(".viewer")) {
  const find = (selector) => viewer.querySelector(selector);
  const stage = find(".stage"), split = find(".split");
  // The pictures' corner, as shares of the stage.
  let zoom = 1, x = 0, y = 0, dragging = null;

  const choose = () => {
    const pictures = viewer.querySelectorAll("template")[find(".crop").selectedIndex].content.children;
    for (const side of ["left", "right"]) {
      const choice = find(`select.${side}`), pane = find(`.pane.${side}`);
      pane.firstChild.src = pictures[choice.selectedIndex].getAttribute("src");
      pane.dataset.name = choice.value;
    }
  };
  const draw = () => {
    [x, y] = [x, y].map((offset) => Math.min(0, Math.max(1 - zoom, offset)));
    stage.style.setProperty("--split", `${split.value}%`);
    stage.style.setProperty("--view", `translate(${100 * x}%, ${100 * y}%) scale(${zoom})`);
    stage.style.setProperty("--rendering", zoom > 2 ? "pixelated" : "auto");
  };
  const zoomBy = (factor, [aboutX, aboutY] = [0.5, 0.5]) => {
    const next = Math.min(MAX_ZOOM, Math.max(1, zoom * factor));
    [x, y, zoom] = [aboutX - (aboutX - x) * next / zoom, aboutY - (aboutY - y) * next / zoom, next];
    draw();
  };
  const place = (event) => {
    const box = stage.getBoundingClientRect();
    return [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
  };

  stage.onwheel = (event) => {
    if (zoom === 1 && event.deltaY > 0) return; // let the page scroll on
    event.preventDefault();
    zoomBy(event.deltaY < 0 ? 1.25 : 0.8, place(event));
  };
  stage.onpointerdown = (event) => {
    stage.setPointerCapture(event.pointerId);
    dragging = { divider: zoom === 1 || event.target.matches(".divider"), from: place(event) };
  };
  stage.onpointermove = (event) => {
    if (!dragging) return;
    const to = place(event);
    if (dragging.divider) split.value = 100 * to[0];
    else [x, y] = [x + to[0] - dragging.from[0], y + to[1] - dragging.from[1]];
    dragging.from = to;
    draw();
  };
  stage.onlostpointercapture = () => (dragging = null);
  find(".in").onclick = () => zoomBy(2);
  find(".out").onclick = () => zoomBy(0.5);
  find(".controls").onchange = choose;
  split.oninput = draw;
  choose();
  draw();
}
