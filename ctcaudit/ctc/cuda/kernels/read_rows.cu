// Reads each row of scores once, and leaves its Row and the emissions that the label needs.
// After this, the recursion knows nothing of the scores' type, strides or kind.

// The sum of exp(score - top) is peaks + rest. The scores equal to top are counted apart: beside
// a 1, a float would lose the small terms that make up a confident row's whole loss.
struct RowSum {
  Real top = Number::LOWEST_REAL;  // not -inf, which would give NaN when taken from a -inf score
  Real peaks = 0;
  double rest = 0;

  __device__ void raise_top(Real candidate) {
    if (!(candidate > top)) return;
    rest = (rest + peaks) * exponential(top - candidate);
    peaks = 0;
    top = candidate;
  }

  __device__ void add(const Real (&bunch)[BUNCH]) {
    Real small = 0;
#pragma unroll
    for (int k = 0; k < BUNCH; k++) {
      const Real term = exponential(bunch[k] - top);
      if (bunch[k] == top) peaks += 1;
      else small += term;
    }
    rest += small;
  }
};

// One member's share of the row. Its top is +inf if it met a score that is not allowed.
__device__ inline RowSum scan(const ScoreRow& scores, int kind, int member) {
  const bool probs = Number::EXACT && kind == PROBS;
  const Real lowest = probs ? 0 : -infinity();
  RowSum sum;
  bool allowed = true;
  for (int first = member; first < scores.classes; first += BUNCH * TEAM) {
    Real bunch[BUNCH], top = lowest;
    scores.read(first, lowest, bunch);
#pragma unroll
    for (int k = 0; k < BUNCH; k++) {
      allowed &= probs ? bunch[k] >= 0 : bunch[k] == bunch[k];
      top = larger(top, bunch[k]);
    }
    sum.raise_top(top);
    if (kind == LOGITS) sum.add(bunch);
  }
  if (!allowed) sum.top = infinity();
  return sum;
}

// A cost of NaN makes the sample's loss NaN.
__device__ inline Row summarize(const ScoreRow& scores, int kind, int member) {
  RowSum sum = scan(scores, kind, member);
  const Real top = across_team(sum.top, Largest());
  if (top == infinity()) return {top, not_a_number()};
  if (kind == LOGITS) {
    sum.raise_top(top);
    const Real peaks = across_team(sum.peaks, Sum());
    const Real rest = across_team(Real(sum.rest), Sum());
    return {top, peaks == 0 ? not_a_number() : log_one_plus(peaks - 1 + rest)};
  }
  if (Number::EXACT) return {0, 0};
  // Positive log-probabilities can cancel negative ones, and leave less than float's rounding.
  // An infinite cost sends the sample to Log.
  return {top, top > 0 ? infinity() : -top};
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) read_rows(const Job job) {
  const Team team(job);
  if (team.slot >= job.count) return;
  const Sample sample = job.sample(team.slot);
  const int frame = job.first_frame + team.step;
  if (frame >= sample.frames || (Number::EXACT && !job.needs_log(sample))) return;

  const ScoreRow scores(job, sample, frame);
  const Row row = summarize(scores, job.kind, team.member);
  if (team.member == 0) job.rows[job.row_index(team.slot, team.step)] = row;

  Number* emissions = job.emissions_at(team.slot, team.step);
  const int columns = job.column_per_class() ? job.classes : sample.length + 1;
  for (int column = team.member; column < columns; column += TEAM) {
    const int id = job.column_per_class() ? column
                   : column < sample.length ? sample.label[column]
                                            : job.blank;
    const double score = scores[id];
    const bool probs = Number::EXACT && job.kind == PROBS;
    emissions[column] = Number::from_log(probs ? log(score) : score - row.top);
  }
}
