// The recursion over one window of frames. Block n walks sample n forwards (alpha). If the launch
// has them, block count + n walks it backwards at the same time: that is the same walk, on the
// reversed label and frames.
//
// Between frames a pair holds the probability of entering its two states, before they emit. So
// after the last frame, the last blank holds the probability of the whole label.
//
// A thread keeps PAIRS pairs in registers, 32 apart, so a warp's loads and stores are adjacent.
// A pair needs only the label state to its left. That comes by shuffle within a warp, through
// shared memory from the warp before, and through job.edges from the tile before.
// Each warp runs STRETCH frames behind the one before it, so a barrier per stretch is enough.
// Lanes past the label's end compute values that nothing reads: the shuffles need them all.

typedef NUMBER Number;

// Whether a label may be longer than a block holds. Shorter ones leave work out of every frame.
#ifndef CROSSES_TILES
#define CROSSES_TILES false
#endif

// Frames whose emissions are fetched together, while the frames before them are computed.
// More are quicker, but these are the most that fit in the registers.
constexpr int STRETCH = CROSSES_TILES ? 2 : PAIRS > 1 ? 3 : 6;
static_assert(STRETCH <= SPARE_ROWS, "the last fetch reads this far past the sample's rows");

// One sample in one direction.
struct Walk {
  Sample sample;
  int slot;
  bool backward;
  int steps;

  __device__ explicit Walk(const Job& job) {
    backward = int(blockIdx.x) >= job.count;
    slot = int(blockIdx.x) - (backward ? job.count : 0);
    sample = job.sample(slot);
    steps = min(sample.frames - job.first_frame, job.window);
  }

  __device__ int position(int pair) const { return backward ? sample.length - 1 - pair : pair; }
  __device__ int row(int step) const { return backward ? steps - 1 - step : step; }
  __device__ int direction() const { return backward ? -1 : 1; }
};

// `Inputs` is what a thread reads from global memory for one frame, and `Emissions` fetches them,
// one frame after the other. An edge is the label state to the left of the warp.
#ifdef SCORE
// Log computes its emissions from the scores, so that a repeat takes no launch but this one. It
// does so only when it needs them: touching a score in `fetch` would wait for the load.
struct Inputs {
  Score::Stored blank, label[PAIRS];
  Real top;
  Log edge;

  __device__ Log emission(const Job& job, Score::Stored stored) const {
    const double score = Score::value(stored);
    return {ONLY_LOG && job.kind == PROBS ? log(score) : score - top};
  }
};

struct Emissions {
  int ids[PAIRS];

  __device__ Emissions(const Job&, const Walk&) {}
  __device__ void select(const Job&, int p, int, int id) { ids[p] = id; }

  __device__ void fetch(const Job& job, const Walk& walk, int step, Inputs& inputs) const {
    const int row = walk.row(min(step, walk.steps - 1));
    const ScoreRow scores(job, walk.sample, job.first_frame + row);
    inputs.top = job.kind == LOGITS ? job.rows[job.row_index(walk.slot, row)].top : 0;
    inputs.blank = scores.stored(job.blank);
#pragma unroll
    for (int p = 0; p < PAIRS; p++) inputs.label[p] = scores.stored(ids[p]);
  }
};
#else
// Scaled has them from read_rows. A fetch does not test for the last frame: it runs on into rows
// whose values are never used.
struct Inputs {
  Scaled blank, label[PAIRS];
  Scaled edge;

  __device__ Scaled emission(const Job&, Scaled stored) const { return stored; }
};

struct Emissions {
  const Scaled* row;
  int stride, blank_column, columns[PAIRS];

  __device__ Emissions(const Job& job, const Walk& walk)
      : row(job.emissions_at(walk.slot, walk.row(0))),
        stride(walk.direction() * job.columns()),
        blank_column(job.column(walk.sample.length, job.blank)) {}

  __device__ void select(const Job& job, int p, int position, int id) {
    columns[p] = job.column(position, id);
  }

  __device__ void fetch(const Job&, const Walk&, int, Inputs& inputs) {
    inputs.blank = row[blank_column];
#pragma unroll
    for (int p = 0; p < PAIRS; p++) inputs.label[p] = row[columns[p]];
    row += stride;
  }
};
#endif

// One thread's part of a tile: as many adjacent pairs as the block holds.
struct Tile {
  Pair<Number> states[PAIRS];
  bool repeats[PAIRS];  // equal to the label before, so the blank between cannot be skipped
  Emissions emissions;
  int warp, warps;            // the thread's own, and how many hold a part of the label
  int first_pair, last_pair;  // the thread's first, and the label's last
  bool reads_edge, writes_edge;
  int index;  // of the tile

  __device__ int pair(int p) const { return first_pair + p * WARP; }

  __device__ Tile(const Job& job, const Walk& walk, int index)
      : emissions(job, walk), index(index) {
    const int size = blockDim.x * PAIRS;
    warp = from_lane(int(threadIdx.x / WARP), 0);  // shows the compiler that the lanes agree
    first_pair = index * size + warp * (WARP * PAIRS) + lane();
    last_pair = walk.sample.length;
    warps = min(last_pair - index * size, size - 1) / (WARP * PAIRS) + 1;
    reads_edge = CROSSES_TILES && threadIdx.x == 0 && index > 0;
    writes_edge = CROSSES_TILES && threadIdx.x == blockDim.x - 1 && (index + 1) * size <= last_pair;

    const int* ids = walk.sample.label;
    const char* saved = walk.backward ? job.beta_in : job.alpha_in;
#pragma unroll
    for (int p = 0; p < PAIRS; p++) {
      const int i = pair(p), position = i < last_pair ? walk.position(i) : last_pair;
      const int id = i < last_pair ? ids[position] : job.blank;
      emissions.select(job, p, position, id);
      repeats[p] = i > 0 && i < last_pair && id == ids[walk.position(i - 1)];
      states[p].blank = states[p].label = i == 0 ? Number::one() : Number::zero();
      if (saved && i <= last_pair) states[p] = reinterpret_cast<const Pair<Number>*>(saved)[i];
    }
  }

  // The label state at a tile's right end, at one frame. Tiles alternate between two rows.
  __device__ static Number& edge(const Job& job, int tile, int step) {
    const i64 row = 2 * i64(blockIdx.x) + tile % 2;
    return reinterpret_cast<Number*>(job.edges)[row * job.window + step];
  }

  // `place` is that of the thread's first pair. With several pairs per thread, job.pairs is a
  // multiple of a warp's share, which saves a test per pair.
  __device__ void save(Pair<Number>* place, bool wanted) const {
#pragma unroll
    for (int p = 0; p < PAIRS; p++)
      if (wanted && (PAIRS > 1 || pair(p) <= last_pair)) place[p * WARP] = states[p];
  }

  __device__ void emit(const Job& job, const Inputs& inputs) {
    const Number blank = inputs.emission(job, inputs.blank);
#pragma unroll
    for (int p = 0; p < PAIRS; p++) {
      const Number label = inputs.emission(job, inputs.label[p]);
      states[p] = {states[p].blank * blank, states[p].label * label};
    }
  }

  // `wrapped` is the label state to the left of lane 0.
  __device__ void transition(Number wrapped) {
#pragma unroll
    for (int p = 0; p < PAIRS; p++) {
      const Number blank = states[p].blank, label = states[p].label;
      const Number rotated = from_lane(label, (lane() + WARP - 1) % WARP);
      const Number either = blank + (lane() == 0 ? Number(wrapped) : Number(rotated));
      states[p] = {either, label + (repeats[p] ? Number(blank) : Number(either))};
      wrapped = rotated;
    }
  }

  template <bool KEEPS_EMISSION>
  __device__ void walk_window(const Job& job, const Walk& walk) {
    // Stretches alternate between two rows, so one barrier keeps writers and readers apart.
    alignas(16) __shared__ Number handed_on[2][THREADS / WARP][STRETCH];
    Pair<Number>* lattice = nullptr;
    if (job.lattice)
      lattice = job.lattice_at<Number>(walk.slot, walk.backward, walk.row(0)) + first_pair;
    const int lattice_stride = job.lattice ? walk.direction() * job.pairs : 0;

    Inputs now[STRETCH], next[STRETCH];
    const auto fetch = [&](int first) {
#pragma unroll
      for (int k = 0; k < STRETCH; k++) {
        emissions.fetch(job, walk, first + k, next[k]);
        next[k].edge = Number::zero();
        if (reads_edge && first + k < walk.steps) next[k].edge = edge(job, index - 1, first + k);
      }
    };
    const auto take = [&](int first, int k, int parity, const Inputs& inputs) {
      if (KEEPS_EMISSION) emit(job, inputs);
      save(lattice, job.lattice != nullptr);
      lattice += lattice_stride;
      if (!KEEPS_EMISSION) emit(job, inputs);
      const Number last = states[PAIRS - 1].label;
      transition(inputs.edge);
      if (lane() == WARP - 1) handed_on[parity][warp][k] = last;
      if (writes_edge) edge(job, index, first + k) = last;
    };

    fetch(0);
    const int rounds = (walk.steps - 1) / STRETCH + warps;
#pragma unroll 1
    for (int round = 0; round < rounds; round++) {
      const int first = (round - warp) * STRETCH;
      if (warp < warps && first >= 0 && first < walk.steps) {
#pragma unroll
        for (int k = 0; k < STRETCH; k++) {
          now[k] = next[k];
          if (warp > 0) now[k].edge = handed_on[~round & 1][warp - 1][k];
        }
        if (first + STRETCH <= walk.steps) {
          fetch(first + STRETCH);
#pragma unroll
          for (int k = 0; k < STRETCH; k++) take(first, k, round & 1, now[k]);
        } else {
#pragma unroll
          for (int k = 0; k < STRETCH - 1; k++)
            if (first + k < walk.steps) take(first, k, round & 1, now[k]);
        }
#pragma unroll
        for (int p = 0; p < PAIRS; p++)
          states[p] = {states[p].blank.normalized(), states[p].label.normalized()};
      }
      __syncthreads();  // the next warp may now take this stretch
    }
  }
};

// Records whether float32 is too inexact for this sample. A NaN, or too few frames, is exact in any
// format.
__device__ inline void record_total(const Job& job, const Sample& sample, double loss,
                                    Scaled total) {
  const bool lingers = sample.length > 0 && sample.frames / FAST_FRAMES_PER_PAIR > sample.length;
  job.table(NEEDS_FLOAT64)[sample.index] = sample.feasible && (loss > FAST_LOSS_LIMIT || lingers);
  job.table(TOTAL_EXPONENTS)[sample.index] = total.exponent;
}

// The first warp adds this window's costs to the loss, and completes it after the last frame.
template <class Total>
__device__ inline void add_to_loss(const Job& job, const Walk& walk, Total total) {
  const Row* rows = job.rows + job.row_index(walk.slot, 0);
  // Log subtracts no top from log-probabilities or probabilities, so only a NaN cost counts.
  const bool only_nan = Total::EXACT && job.kind != LOGITS;
  double loss = 0;
#pragma unroll 8
  for (int step = lane(); step < walk.steps; step += WARP) {
    const Real cost = rows[step].cost;
    loss += only_nan && cost == cost ? 0 : cost;
  }
  loss = across<WARP>(loss, Sum());
  if (lane() != 0) return;
  if (job.first_frame > 0) loss += job.loss(walk.sample);
  if (job.first_frame + walk.steps == walk.sample.frames) {
    loss += walk.sample.feasible ? -total.logarithm() : infinity();
    if (job.kind == LOGITS && loss < 0) loss = 0;  // rounding
    if constexpr (!Total::EXACT) record_total(job, walk.sample, loss, total);
  }
  job.loss(walk.sample) = loss;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) walk_lattice(const Job job) {
  __shared__ Number total;
  const Walk walk(job);
  // A sample's format is known once Scaled has found its loss.
  if ((Number::EXACT || !job.adds_to_loss) && job.needs_log(walk.sample) != Number::EXACT) return;
  const int tiles = CROSSES_TILES ? walk.sample.length / int(blockDim.x * PAIRS) + 1 : 1;
  for (int index = 0; index < tiles; index++) {
    Tile tile(job, walk, index);
    // Alpha is kept with the frame's emission and beta without, so that their product has it once.
    const bool keeps_emission = !walk.backward && !(ONLY_LOG && job.kind == PROBS);
    if (walk.steps > 0 && keeps_emission) tile.walk_window<true>(job, walk);
    else if (walk.steps > 0) tile.walk_window<false>(job, walk);
    // Not walk.backward: keeping that through the recursion would spill a register on sm_80.
    if (char* out = int(blockIdx.x) >= job.count ? job.beta_out : job.alpha_out)
      tile.save(reinterpret_cast<Pair<Number>*>(out) + tile.first_pair, tile.warp < tile.warps);
#pragma unroll
    for (int p = 0; p < PAIRS; p++)
      if (tile.pair(p) == tile.last_pair) total = tile.states[p].blank;
    __syncthreads();  // the edge and the total are written
  }
  if (!job.adds_to_loss) return;
  const Walk done(job);  // read again, so that the recursion needs no registers to keep it
  if (!done.backward && threadIdx.x < WARP) add_to_loss(job, done, total);
  // A gradient follows every backward walk, so the blocks that have no loss to add prepare for it.
  // A repeat in Log finds that done.
  if (done.backward && Number::EXACT == ONLY_LOG) sort_label(job, done.sample, done.slot);
}
