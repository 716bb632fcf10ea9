/* What follows any backward pass. */
#include <math.h>

/* One step of Adam (Kingma and Ba, 2015). `steps` counts them. */
void adam(long count, float *restrict weights, const float *restrict gradient, float *restrict mean,
          float *restrict square, float *steps, double rate, double beta1, double beta2,
          double epsilon) {
    *steps += 1;
    const float size = rate / (1 - pow(beta1, *steps)), root = 1 / sqrt(1 - pow(beta2, *steps));
    const float first = 1 - beta1, second = 1 - beta2, floor = epsilon;
    for (long i = 0; i < count; i++) {
        mean[i] += first * (gradient[i] - mean[i]);
        square[i] += second * (gradient[i] * gradient[i] - square[i]);
        weights[i] -= size * mean[i] / (sqrtf(square[i]) * root + floor);
    }
}

void approach(long count, float *restrict values, const float *restrict aims, double share) {
    for (long i = 0; i < count; i++) values[i] += (float)share * (aims[i] - values[i]);
}
