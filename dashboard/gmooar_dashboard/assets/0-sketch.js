// Paints a flat figure's traces on a canvas over its plot. Plotly lays everything out again, too slowly for a frame.
gmooar.sketch = (node, canvas, traces) => {
  const { xaxis, yaxis } = node._fullLayout;
  const [width, height, density] = [xaxis._length, yaxis._length, devicePixelRatio];
  Object.assign(canvas, { width: width * density, height: height * density });
  canvas.style.cssText = `left: ${xaxis._offset}px; top: ${yaxis._offset}px; width: ${width}px; height: ${height}px`;
  const pen = canvas.getContext("2d");
  pen.scale(density, density);
  // A trace that was switched off in the legend stays off.
  for (const { x, y, mode, line, marker, opacity } of traces.filter((_, i) => node.data[i].visible !== "legendonly")) {
    Object.assign(pen, { globalAlpha: opacity, strokeStyle: line.color, fillStyle: marker.color, lineWidth: line.width });
    pen.beginPath();
    x.forEach((value, i) => {
      if (value === null) return;
      const [left, top, radius] = [xaxis.l2p(value), yaxis.l2p(y[i]), marker.size / 2];
      if (mode === "lines") return i && x[i - 1] !== null ? pen.lineTo(left, top) : pen.moveTo(left, top);
      if (marker.symbol === "diamond") {
        const corners = [[1, 0], [0, 1], [-1, 0], [0, -1]].map(([a, b]) => [left + 1.3 * radius * a, top + 1.3 * radius * b]);
        return corners.forEach((corner, k) => (k ? pen.lineTo(...corner) : pen.moveTo(...corner)));
      }
      pen.moveTo(left + radius, top);
      pen.arc(left, top, radius, 0, 2 * Math.PI);
    });
    if (mode === "lines") pen.stroke();
    else pen.fill();
  }
};
