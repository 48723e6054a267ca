// Reading rows of scores. A team of TEAM threads, one warp or the whole block, takes one row.

typedef SCORE Score;

// A thread asks for this many scores before it uses one, to keep the memory bus busy.
constexpr int BUNCH = 8;
// The blocks that must fit on a multiprocessor, which caps the registers. float64 needs more.
constexpr int RESIDENT_BLOCKS = Number::EXACT ? 2 : 8;

struct ScoreRow {
  static constexpr i64 BYTES = sizeof(Score::Stored);
  const char* start;
  i64 stride;
  int classes;

  __device__ ScoreRow(const Job& job, const Sample& sample, int frame)
      : start(job.scores + (sample.index * job.sample_stride + frame * job.frame_stride) * BYTES),
        stride(job.class_stride * BYTES),
        classes(job.classes) {}

  __device__ static Real at(const char* place) {
    return Score::value(*reinterpret_cast<const Score::Stored*>(place));
  }

  __device__ Real operator[](int id) const { return at(start + id * stride); }

  // The scores at first, first + TEAM and so on; `filler` past the row's end.
  __device__ void read(int first, Real filler, Real (&bunch)[BUNCH]) const {
    const char* place = start + first * stride;
    const int left = classes - first;
    if (stride == BYTES && left > (BUNCH - 1) * TEAM) {  // constant offsets
#pragma unroll
      for (int k = 0; k < BUNCH; k++) bunch[k] = at(place + k * TEAM * BYTES);
    } else {
#pragma unroll
      for (int k = 0; k < BUNCH; k++, place += TEAM * stride)
        bunch[k] = left > k * TEAM ? at(place) : filler;
    }
  }
};

// The row of the calling thread's team. A slot of job.count or more means that it has none.
struct Team {
  int slot;
  int step;  // from the window's first frame
  int member;

  __device__ explicit Team(const Job& job) {
    const i64 row = i64(blockIdx.x) * (THREADS / TEAM) + threadIdx.x / TEAM;
    slot = int(row / job.span);
    step = int(row - i64(slot) * job.span);
    member = threadIdx.x % TEAM;
  }
};

__device__ inline void sync_team() {
  if (TEAM == WARP) __syncwarp();
  else __syncthreads();
}

// Every member gets the result.
template <class Combine>
__device__ inline Real across_team(Real value, Combine combine) {
  value = across_warp(value, combine);
  if (TEAM == WARP) return value;
  __shared__ Real parts[TEAM / WARP];
  if (lane() == 0) parts[threadIdx.x / WARP] = value;
  __syncthreads();
  value = parts[0];
#pragma unroll
  for (int warp = 1; warp < TEAM / WARP; warp++) value = combine(value, parts[warp]);
  __syncthreads();  // the next call writes to parts again
  return value;
}
