// Draws one tensor of one sample, from a `Drawing` of the API's preview. Names only ever become text nodes.
(() => {
  const { element } = gmooar;
  const PLOT = { width: 240, height: 90 };
  const LINE_COLOURS = 6; // as in network.css

  const formatNumber = (value) => {
    if (value === null) return "no value";
    if (Number.isInteger(value) && Math.abs(value) < 1e9) return String(value);
    return Math.abs(value) >= 1e3 && Math.abs(value) < 1e9 ? value.toFixed(0) : value.toPrecision(3);
  };

  const drawImage = ({ image }, { label }) => {
    const node = element("img", { src: image, alt: label });
    // Smoothing would blur an enlarged image, and sharpness may be the very thing that the slider changes.
    node.onload = () => node.classList.toggle("small", node.naturalWidth <= 256);
    return node;
  };

  const drawClasses = ({ classes }) => {
    const best = Math.max(...classes.map(([, share]) => share));
    const bars = classes.map(([name, share]) =>
      element(
        "li",
        { class: share === best ? "likeliest" : "", style: `--share: ${100 * share}%` },
        element("span", {}, name),
        element("span", {}, share === null ? "no value" : `${(100 * share).toFixed(1)}%`),
      ),
    );
    return element("ul", { class: "class-bars" }, ...bars);
  };

  // The axis spans all that was seen along the slider, so that curves side by side share it.
  const drawCurve = ({ series, x }, { label, range }) => {
    const values = series.flat().filter((value) => value !== null);
    const [low, high] = [Math.min(range[0], ...values), Math.max(range[1], ...values)];
    const across = x ?? series[0].map((_, index) => index);
    const scale = (value, from, to, size) => (to > from ? (size * (value - from)) / (to - from) : size / 2).toFixed(1);
    const lines = series.map((line, number) => {
      const steps = line.map((value, index) => {
        if (value === null) return "";
        const command = index && line[index - 1] !== null ? "L" : "M";
        return `${command}${scale(across[index], across[0], across.at(-1), PLOT.width)} ${scale(-value, -high, -low, PLOT.height)}`;
      });
      return element("path", { d: steps.join(""), class: `line-${number % LINE_COLOURS}` });
    });
    const box = { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, preserveAspectRatio: "none", role: "img", "aria-label": label };
    const ends = (name, ...numbers) => element("div", { class: name }, ...numbers.map((each) => element("small", {}, formatNumber(each))));
    const parts = [ends("heights", high, low), element("svg", box, ...lines), ...(x ? [ends("widths", x[0], x.at(-1))] : [])];
    return element("div", { class: x ? "curve tall" : "curve" }, ...parts);
  };

  const drawNumbers = ({ numbers, spread }) => {
    if (!spread) return element("span", { class: "numbers" }, numbers.map(formatNumber).join(", ") || "empty");
    const [least, mean, greatest] = spread.map(formatNumber);
    const first = numbers.slice(0, 4).map(formatNumber).join(", ");
    return element("span", { class: "numbers" }, `${first}, … `, element("small", {}, `(mean ${mean}, from ${least} to ${greatest})`));
  };

  const DRAW = { image: drawImage, segments: drawImage, classes: drawClasses, curve: drawCurve, numbers: drawNumbers };

  // Returns a figure with the tensor's name. `label` describes it to a screen reader.
  gmooar.drawTensor = (drawing, { name, range }, label) => {
    const content = DRAW[drawing.view](drawing, { label, range });
    return element("figure", { class: `tensor ${drawing.view}-view`, "data-tensor": name }, element("figcaption", {}, name), content);
  };
})();
