// Reads each row of scores once, and leaves its Row. For Scaled it also leaves the emissions that
// the label needs, so that the recursion knows nothing of the scores' type, strides or kind.

// Only a whole block takes rows so wide that a float would lose digits over their many bunches.
template <bool WIDE> struct Accumulator { typedef Real Type; };
template <> struct Accumulator<true> { typedef double Type; };

// The sum of exp(score - top) is peaks + rest. The scores equal to top are counted apart: beside
// a 1, a float would lose the small terms that make up a confident row's whole loss.
struct RowSum {
  Real top = LOWEST_REAL;  // not -inf, which would give NaN when taken from a -inf score
  Real peaks = 0;
  Accumulator<(TEAM > WARP)>::Type rest = 0;

  __device__ void raise_top(Real candidate) {
    if (!(candidate > top)) return;
    rest = (rest + peaks) * exponential(top - candidate);
    peaks = 0;
    top = candidate;
  }

  __device__ void add(const Real (&scores)[BUNCH]) {
    Real small = 0;
#pragma unroll
    for (int k = 0; k < BUNCH; k++) {
      const Real term = exponential(scores[k] - top);
      if (scores[k] == top) peaks += 1;
      else small += term;
    }
    rest += small;
  }
};

// One member's share of the row. If it met a score that is not allowed, its top is +inf or, for a
// NaN among logits, its sum is NaN.
__device__ inline RowSum scan(const ScoreRow& row, int kind, int member) {
  const bool probs = ONLY_LOG && kind == PROBS;
  const Real lowest = probs ? 0 : -infinity();
  const Score::Stored filler = Score::stored(lowest);
  RowSum sum;
  bool allowed = true;
#pragma unroll 1
  for (Bunch bunch(member, row.classes); bunch.left > 0; bunch.advance()) {
    Real scores[BUNCH], top = lowest;
    bunch.load(row, filler, scores);
#pragma unroll
    for (int k = 0; k < BUNCH; k++) top = larger(top, scores[k]);
    sum.raise_top(top);
    if (kind == LOGITS) {
      sum.add(scores);
    } else {
#pragma unroll
      for (int k = 0; k < BUNCH; k++) allowed &= scores[k] >= lowest;
    }
  }
  if (!allowed) sum.top = infinity();
  return sum;
}

// A cost of NaN makes the sample's loss NaN.
__device__ inline Row summarize(const ScoreRow& row, int kind, int member) {
  RowSum sum = scan(row, kind, member);
  const Real top = across<TEAM>(sum.top, Largest());
  // Positive log-probabilities can cancel negative ones, and leave less than float's rounding.
  // An infinite cost sends the sample to Log.
  Real cost = top > 0 ? infinity() : -top;
  if (kind == LOGITS) {
    sum.raise_top(top);
    const Real peaks = across<TEAM>(sum.peaks, Sum());
    const Real rest = across<TEAM>(Real(sum.rest), Sum());
    cost = peaks == 0 ? not_a_number() : log_one_plus(peaks - 1 + rest);
  }
  return {top, top == infinity() ? not_a_number() : cost};
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) read_rows(const Job job) {
  const Team team(job);
  if (team.slot >= job.count) return;
  const Sample sample = job.sample(team.slot);
  const int steps = min(sample.frames - job.first_frame, job.span);
  if (team.first_step_of_warp() >= steps) return;

  // The shuffles need every lane, so a team past the last frame reads that frame once more.
  const ScoreRow scores(job, sample, job.first_frame + min(team.step, steps - 1));
  const Row row = summarize(scores, job.kind, team.member);
  if (team.step >= steps) return;
  if (team.member == 0) job.rows[job.row_index(team.slot, team.step)] = row;
  if (ONLY_LOG) return;

  constexpr int AT_ONCE = TEAM == 8 ? 2 : 4;
  Scaled* emissions = job.emissions_at(team.slot, team.step);
  const int columns = job.columns_of(sample);
#pragma unroll 1
  for (int first = team.member; first < columns; first += AT_ONCE * TEAM) {
    int ids[AT_ONCE];
    float values[AT_ONCE];
#pragma unroll
    for (int k = 0; k < AT_ONCE; k++) {
      const int column = first + k * TEAM;
      ids[k] = job.column_per_class() && column < columns ? column : job.blank;
      if (!job.column_per_class() && column < sample.length) ids[k] = sample.label[column];
    }
#pragma unroll
    for (int k = 0; k < AT_ONCE; k++) values[k] = float(scores[ids[k]]);
#pragma unroll
    for (int k = 0; k < AT_ONCE; k++) {
      const Scaled emission = Scaled::from_difference(values[k], float(row.top));
      if (first + k * TEAM < columns) emissions[first + k * TEAM] = emission;
    }
  }
}
