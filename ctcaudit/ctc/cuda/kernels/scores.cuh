// One frame's scores, with any stride.

typedef SCORE Score;

struct ScoreRow {
  const Score::Stored* start;
  i64 stride;
  int classes;

  __device__ ScoreRow(const Job& job, const Sample& sample, int frame)
      : start(reinterpret_cast<const Score::Stored*>(job.scores) +
              (sample.index * job.sample_stride + frame * job.frame_stride)),
        stride(job.class_stride),
        classes(job.classes) {}

  __device__ Score::Stored stored(int id) const { return start[id * stride]; }
  __device__ Real operator[](int id) const { return Score::value(stored(id)); }
};
