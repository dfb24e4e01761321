// The Training tab's plot of each reference vector's loss weights over the steps, which shows their range being found.
(() => {
  const MOST_OBJECTIVES = 3;

  // Returns the indices of the objectives whose weight is not fixed.
  const findVarying = (snapshots) => {
    const rows = snapshots.flatMap((snapshot) => snapshot.weights);
    return [...rows[0].keys()].filter((k) => rows.some((row) => row[k] !== rows[0][k]));
  };

  // Draws the snapshots in `figure`, from figures/history.py, up to the run's last step. The plot stays hidden if the
  // run is not trained on loss weights in the user's units.
  gmooar.drawLossWeights = (allSnapshots, figure, steps) => {
    // Before the first step, a range that is to be found is only a placeholder.
    const snapshots = allSnapshots.filter((snapshot) => snapshot.step && snapshot.weights?.length);
    const varying = snapshots.length > 1 ? findVarying(snapshots).slice(0, MOST_OBJECTIVES) : [];
    document.getElementById("training-weights-part").hidden = !varying.length;
    if (!varying.length) return;
    gmooar.getPlot(document.getElementById("training-weights")).show(figure, (filled) => {
      const vectors = [...snapshots[0].weights.keys()];
      // One trace for each objective, in which a gap ends each vector's line.
      const join = (read) => vectors.flatMap((i) => [...snapshots.map((snapshot) => read(snapshot, i)), null]);
      filled.data = varying.map((k) => ({ ...filled.data[k], x: join(({ step }) => step), y: join(({ weights }, i) => weights[i]?.[k]) }));
      filled.layout.xaxis.range = [0, steps];
    });
  };
})();
