// Writes the loss that a training step returns: each sample's, or their weighted sum.
// One block does it, so that the order of the sum is fixed.

__device__ inline double as_trained(const Job& job, const Sample& sample, double loss) {
  // Correct log-probabilities, once rounded, can put a certain label's loss just below 0.
  constexpr double EPSILON = sizeof(Real) == sizeof(float) ? 0x1p-23 : 0x1p-52;
  if (loss < 0 && loss >= -EPSILON * sample.frames) return 0;
  if (job.is_infinite(loss)) return job.zero_infinity ? 0 : infinity();
  return loss;
}

extern "C" __global__ void __launch_bounds__(THREADS) reduce_losses(const Job job) {
  Real* reduced = reinterpret_cast<Real*>(job.reduced);
  double sum = 0;
  int unusual = 0;
  for (int n = threadIdx.x; n < job.samples; n += THREADS) {
    const Sample sample = job.sample_at(n);
    const double loss = as_trained(job, sample, job.loss(sample));
    unusual += !(job.loss(sample) >= 0 && job.loss(sample) < 1e30);
    if (job.per_sample) reduced[n] = Real(loss);
    sum += sample.weight * loss;
  }
  sum = across<THREADS>(sum, Sum());
  unusual = across<THREADS>(unusual, Sum());
  if (threadIdx.x != 0) return;
  if (!job.per_sample) *reduced = Real(sum);
  *job.table(UNUSUAL) = unusual;  // saves the host a look at every loss
}
