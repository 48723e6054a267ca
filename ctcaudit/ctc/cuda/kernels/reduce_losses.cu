// Gives a trainer its loss without a visit to the host: each sample's, or their weighted sum.
// One warp does it, so that the order of the sum is fixed.

typedef OUTPUT::Wide Loss;

__device__ inline double as_trained(const Job& job, const Sample& sample, double loss) {
  // Correct log-probabilities, once rounded, can put a certain label's loss just below 0.
  constexpr double EPSILON = sizeof(Loss) == sizeof(float) ? 0x1p-23 : 0x1p-52;
  if (loss < 0 && loss >= -EPSILON * sample.frames) return 0;
  if (job.is_infinite(loss)) return job.zero_infinity ? 0 : infinity();
  return loss;
}

extern "C" __global__ void __launch_bounds__(THREADS) reduce_losses(const Job job) {
  Loss* reduced = reinterpret_cast<Loss*>(job.reduced);
  double sum = 0;
#pragma unroll 4
  for (int n = lane(); n < job.samples; n += WARP) {
    const Sample sample = job.sample_at(n);
    const double loss = as_trained(job, sample, job.loss(sample));
    if (job.per_sample) reduced[n] = Loss(loss);
    sum += sample.weight * loss;
  }
  sum = across_warp(sum, Sum());
  if (!job.per_sample && lane() == 0) *reduced = Loss(sum);
}
