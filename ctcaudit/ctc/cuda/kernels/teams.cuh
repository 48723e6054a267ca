// How the row kernels divide their work. A team of TEAM threads takes one row of scores. It is part
// of a warp, a warp, or the whole block.

// The blocks that must fit on a multiprocessor, which caps the registers. float64 needs more.
constexpr int RESIDENT_BLOCKS = ONLY_LOG ? 2 : 8;

// The calling thread's row. A slot of job.count or more means that its warp has none.
// The teams of a warp take adjacent frames of one sample, so a branch on the sample never splits a
// warp. The last of those frames may lie past job.span.
struct Team {
  static constexpr int UNIT = TEAM < WARP ? WARP : TEAM, ROWS = UNIT / TEAM;
  int slot;
  int step;  // from the window's first frame
  int member;

  __device__ explicit Team(const Job& job) {
    const i64 unit = i64(blockIdx.x) * (THREADS / UNIT) + threadIdx.x / UNIT;
    const unsigned units_per_sample = (unsigned(job.span) + ROWS - 1) / ROWS;
    slot = int(unit / units_per_sample);
    step = int(unit - i64(slot) * units_per_sample) * ROWS + threadIdx.x % UNIT / TEAM;
    member = threadIdx.x % TEAM;
  }

  __device__ int first_step_of_warp() const { return step / ROWS * ROWS; }
};

__device__ inline void sync_team() {
  if (TEAM <= WARP) __syncwarp();
  else __syncthreads();
}

// Adjacent classes that one instruction loads or stores: two for 16-bit scores.
constexpr int PACK = sizeof(Score::Stored) == 2 ? 2 : 1;
// A thread loads this many scores before it uses one, to keep the memory bus busy.
constexpr int BUNCH = TEAM < WARP ? 8 : 8 * PACK;

template <class T>
struct alignas(PACK * sizeof(T)) Packed {
  T values[PACK];
};

// The classes that a thread takes in one round over its row. Which those are does not depend on the
// row's address or stride, so neither do the results.
struct Bunch {
  int first;
  int left;  // the classes from `first` to the row's end

  __device__ Bunch(int member, int classes) : first(member * PACK), left(classes - first) {}
  __device__ void advance() { first += BUNCH * TEAM, left -= BUNCH * TEAM; }
  __device__ static constexpr int offset(int k) { return k / PACK * PACK * TEAM + k % PACK; }

  // Whether the packs at `place` are aligned, and the row does not end in the middle of one.
  template <class T>
  __device__ bool has_whole_packs(const T* place) const {
    const bool aligned = reinterpret_cast<size_t>(place) % sizeof(Packed<T>) == 0;
    return PACK == 1 || (aligned & ((left % PACK == 0) | (left > offset(BUNCH - 1))));
  }

  // Gives `filler` for the classes past the row's end.
  __device__ void load(const ScoreRow& row, Score::Stored filler, Real (&scores)[BUNCH]) const {
    const Score::Stored* place = row.start + first * row.stride;
    if (row.stride == 1 && has_whole_packs(place)) {
      Packed<Score::Stored> packs[BUNCH / PACK];
#pragma unroll
      for (int k = 0; k < BUNCH; k += PACK) {
        packs[k / PACK].values[0] = packs[k / PACK].values[PACK - 1] = filler;
        if (left > offset(k))
          packs[k / PACK] = *reinterpret_cast<const Packed<Score::Stored>*>(place + offset(k));
      }
#pragma unroll
      for (int k = 0; k < BUNCH; k++) scores[k] = Score::value(packs[k / PACK].values[k % PACK]);
    } else {
      Score::Stored singles[BUNCH];
#pragma unroll
      for (int k = 0; k < BUNCH; k++) {
        singles[k] = left > offset(k) ? *place : filler;
        place += (offset(k + 1) - offset(k)) * row.stride;
      }
#pragma unroll
      for (int k = 0; k < BUNCH; k++) scores[k] = Score::value(singles[k]);
    }
  }

  template <class T>
  __device__ void store(T* row, const T (&cells)[BUNCH]) const {
    T* place = row + first;
    if (has_whole_packs(place)) {
#pragma unroll
      for (int k = 0; k < BUNCH; k += PACK) {
        Packed<T> pack;
        pack.values[0] = cells[k], pack.values[PACK - 1] = cells[k + PACK - 1];
        if (left > offset(k)) *reinterpret_cast<Packed<T>*>(place + offset(k)) = pack;
      }
    } else {
#pragma unroll
      for (int k = 0; k < BUNCH; k++)
        if (left > offset(k)) place[offset(k)] = cells[k];
    }
  }
};
