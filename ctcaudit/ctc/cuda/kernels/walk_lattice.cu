// The recursion over one window of frames. Block n walks sample n forwards (alpha). If the launch
// has them, block count + n walks it backwards at the same time: that is the same walk, on the
// reversed label and frames.
//
// Pair i is label i and the blank before it; a label of length L has L + 1 pairs. Between frames a
// pair holds the probability of entering its two states, before they emit. So after the last frame,
// the last blank holds the probability of the whole label.
//
// A thread keeps PAIRS pairs in registers, 32 apart, so a warp's loads and stores are adjacent.
// A pair needs only the label state to its left. That comes by shuffle within a warp, through
// shared memory from the warp before, and through job.edges from the tile before.
// Threads past the label's end compute values that nothing reads: the barriers need them all.

// How far the group's longest label reaches. A shorter reach leaves work out of every frame.
enum Reach { ONE_WARP, ONE_TILE, MANY_TILES };
constexpr bool CROSSES_WARPS = REACH != ONE_WARP, CROSSES_TILES = REACH == MANY_TILES;

// Frames whose emissions are fetched together, while the frames before them are computed.
constexpr int AHEAD = PAIRS == 1 && !Number::EXACT ? 4 : 2;
static_assert(AHEAD <= SPARE_ROWS, "the last fetch reads this far past the sample's rows");

// What a thread reads from global memory for one frame.
struct Inputs {
  Number blank;
  Number label[PAIRS];
  Number edge;  // the label state to the left of the tile; thread 0 only
};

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
  __device__ int first_row() const { return backward ? steps - 1 : 0; }
  __device__ int direction() const { return backward ? -1 : 1; }
};

// One thread's part of a tile: as many adjacent pairs as the block holds.
struct Tile {
  Number blank[PAIRS], label[PAIRS];
  bool repeats[PAIRS];  // equal to the label before, so the blank between cannot be skipped
  int column[PAIRS], blank_column;
  int first_pair, last_pair;  // the thread's first, and the label's last
  bool reads_edge, writes_edge;
  const Number* edge_in;
  Number* edge_out;

  __device__ int pair(int p) const { return first_pair + p * WARP; }

  __device__ Tile(const Job& job, const Walk& walk, int index) {
    const int size = blockDim.x * PAIRS;
    first_pair = index * size + threadIdx.x / WARP * (WARP * PAIRS) + lane();
    last_pair = walk.sample.length;
    reads_edge = CROSSES_TILES && threadIdx.x == 0 && index > 0;
    writes_edge = CROSSES_TILES && threadIdx.x == blockDim.x - 1 && (index + 1) * size <= last_pair;
    const i64 edges = 2 * i64(blockIdx.x);
    edge_in = reads_edge ? job.edges + (edges + (index + 1) % 2) * job.window : nullptr;
    edge_out = writes_edge ? job.edges + (edges + index % 2) * job.window : nullptr;

    const int* ids = walk.sample.label;
    const Number* saved = walk.backward ? job.beta_in : job.alpha_in;
    blank_column = job.column(last_pair, job.blank);
#pragma unroll
    for (int p = 0; p < PAIRS; p++) {
      const int i = pair(p), position = walk.position(i);
      column[p] = i < last_pair ? job.column(position, ids[position]) : blank_column;
      repeats[p] = i > 0 && i < last_pair && ids[position] == ids[walk.position(i - 1)];
      blank[p] = label[p] = i == 0 ? Number::one() : Number::zero();
      if (saved && i <= last_pair) blank[p] = saved[i], label[p] = saved[job.pairs + i];
    }
  }

  // `states` points at the thread's first blank.
  __device__ void save(Number* states, int pairs) const {
#pragma unroll
    for (int p = 0; p < PAIRS; p++)
      if (pair(p) <= last_pair) states[p * WARP] = blank[p], (states + pairs)[p * WARP] = label[p];
  }

  __device__ void advance(int step, int parity, const Inputs& inputs) {
    // Frames alternate between two rows, so one barrier a frame keeps writers and readers apart.
    __shared__ Number handed_on[2][THREADS / WARP];
    const int warp = threadIdx.x / WARP;
    Number rotated[PAIRS];
#pragma unroll
    for (int p = 0; p < PAIRS; p++) {
      blank[p] = (blank[p] * inputs.blank).normalized();
      label[p] = (label[p] * inputs.label[p]).normalized();
      rotated[p] = from_lane(label[p], (lane() + WARP - 1) % WARP);
    }
    Number wrapped = inputs.edge;  // what lies to the left of lane 0
    if (CROSSES_WARPS) {
      if (lane() == WARP - 1) handed_on[parity][warp] = label[PAIRS - 1];
      if (writes_edge) edge_out[step] = label[PAIRS - 1];
      __syncthreads();
      if (warp > 0) wrapped = handed_on[parity][warp - 1];
    }
#pragma unroll
    for (int p = 0; p < PAIRS; p++) {
      const Number left = lane() == 0 ? Number(wrapped) : Number(rotated[p]);
      const Number either = blank[p] + left;
      label[p] = label[p] + (repeats[p] ? Number(blank[p]) : Number(either));
      blank[p] = either;
      wrapped = rotated[p];
    }
  }

  // Pointers move by a stride: working each address out anew would cost more than the arithmetic.
  // Nor does a fetch test for the last frame. It runs on into rows whose values are never used.
  template <bool KEEPS_LATTICE>
  __device__ void walk_window(const Job& job, const Walk& walk) {
    const Number* emissions = job.emissions_at(walk.slot, walk.first_row());
    const Number *blank_emission = emissions + blank_column, *label_emission[PAIRS];
#pragma unroll
    for (int p = 0; p < PAIRS; p++) label_emission[p] = emissions + column[p];
    const int emissions_stride = walk.direction() * job.columns;
    const int kept_stride = walk.direction() * 2 * job.pairs;
    Number* kept = nullptr;
    if (KEEPS_LATTICE)
      kept = job.lattice_at(walk.slot, walk.backward, walk.first_row()) + first_pair;

    Inputs now[AHEAD], next[AHEAD];
    const auto fetch = [&](int first) {
#pragma unroll
      for (int k = 0; k < AHEAD; k++) {
        next[k].blank = *blank_emission, blank_emission += emissions_stride;
#pragma unroll
        for (int p = 0; p < PAIRS; p++)
          next[k].label[p] = *label_emission[p], label_emission[p] += emissions_stride;
        next[k].edge = reads_edge && first + k < walk.steps ? edge_in[first + k] : Number::zero();
      }
    };
    const auto take = [&](int first, int k, const Inputs& inputs) {
      if (KEEPS_LATTICE) save(kept, job.pairs), kept += kept_stride;
      advance(first + k, k % 2, inputs);
    };

    int first = 0;
    for (fetch(0); first + AHEAD <= walk.steps; first += AHEAD) {
#pragma unroll
      for (int k = 0; k < AHEAD; k++) now[k] = next[k];
      fetch(first + AHEAD);
#pragma unroll
      for (int k = 0; k < AHEAD; k++) take(first, k, now[k]);
    }
#pragma unroll
    for (int k = 0; k < AHEAD - 1; k++)
      if (first + k < walk.steps) take(first, k, next[k]);
  }
};

// Whether float32 is too inexact for this sample. A NaN, or too few frames, is exact in any format.
__device__ inline bool exceeds_float32(const Sample& sample, double loss) {
  const bool lingers = sample.length > 0 && sample.frames / FAST_FRAMES_PER_PAIR > sample.length;
  return sample.feasible && (loss > FAST_LOSS_LIMIT || lingers);
}

// The first warp adds this window's costs to the loss, and completes it after the last frame.
__device__ inline void add_to_loss(const Job& job, const Walk& walk, Number total) {
  const Row* rows = job.rows + job.row_index(walk.slot, 0);
  double loss = 0;
#pragma unroll 8
  for (int step = lane(); step < walk.steps; step += WARP) loss += rows[step].cost;
  loss = across_warp(loss, Sum());
  if (lane() != 0) return;
  if (job.first_frame > 0) loss += job.loss(walk.sample);
  if (job.first_frame + walk.steps == walk.sample.frames) {
    loss += walk.sample.feasible ? -total.logarithm() : infinity();
    if (job.kind == LOGITS && loss < 0) loss = 0;  // rounding
    if (!Number::EXACT) job.needs_float64(walk.sample) = exceeds_float32(walk.sample, loss);
  }
  job.loss(walk.sample) = loss;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) walk_lattice(const Job job) {
  __shared__ Number total;
  const Walk walk(job);
  if (Number::EXACT && !job.needs_log(walk.sample)) return;
  const int tiles = CROSSES_TILES ? walk.sample.length / int(blockDim.x * PAIRS) + 1 : 1;
  for (int index = 0; index < tiles; index++) {
    Tile tile(job, walk, index);
    if (walk.steps > 0 && job.lattice) tile.walk_window<true>(job, walk);
    else if (walk.steps > 0) tile.walk_window<false>(job, walk);
    Number* checkpoint = walk.backward ? job.beta_out : job.alpha_out;
    if (checkpoint) tile.save(checkpoint + tile.first_pair, job.pairs);
#pragma unroll
    for (int p = 0; p < PAIRS; p++)
      if (tile.pair(p) == tile.last_pair) total = tile.blank[p];
    __syncthreads();  // the edge and the total are written, and handed_on is free again
  }
  if (!job.adds_to_loss) return;
  // A gradient follows every backward walk, so the blocks that have no loss to add prepare for it.
  if (walk.backward) sort_label(walk.sample, job.occurrences + i64(walk.slot) * job.pairs);
  else if (threadIdx.x < WARP) add_to_loss(job, walk, total);
}
