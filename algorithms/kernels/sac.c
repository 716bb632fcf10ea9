/* What lies between the networks' passes in an update of SAC. `SAC.loss` states the losses.
   A batch has two halves of `rows` each. The actor's are the next step and this one. The critics'
   are this step with the actor's action, and with the stored one. */
#include <math.h>

/* Draw the actor's actions, given its outputs: the means, then the logs of the deviations. Each
   draw of `normal` becomes its distance from the mean. */
void draw_actions(long rows, long axes, const float *outputs, float *normal, double least,
                  double most, float *actions, long action_row, float *log_densities) {
    for (long row = 0; row < rows; row++, outputs += 2 * axes, normal += axes) {
        float log_density = axes * (-0.5f * logf(2 * M_PI) - 2 * logf(2)), squash = 1;
        for (long axis = 0; axis < axes; axis++) {
            const float given = outputs[axes + axis];
            const float log_std = given < least ? least : given > most ? most : given;
            log_density -= log_std + 0.5f * normal[axis] * normal[axis];
            normal[axis] *= expf(log_std);
            /* With e = exp(−2|u|): log(1 − tanh² u) = 2·(log 2 − |u| − log(1 + e)). */
            const float raw = outputs[axis] + normal[axis], above_one = 1 + expf(-2 * fabsf(raw));
            actions[row * action_row + axis] = copysignf(2 / above_one - 1, raw);
            log_density += 2 * fabsf(raw);
            squash *= above_one;
            if (axis % 64 == 63 || axis == axes - 1) log_density += 2 * logf(squash), squash = 1;
        }
        log_densities[row] = log_density;
    }
}

static float lower(float first, float second) {
    return first < second || first != first ? first : second;
}

/* Write the slopes of the critics' values and of log α, and the four terms that are reported. */
void critic_slopes(long rows, long axes, const float *values, const float *targets,
                   const float *rewards, const float *log_densities, const float *log_temperature,
                   double discount, float *slopes, float *temperature_slope, float *terms) {
    const float temperature = expf(*log_temperature), *other = values + 2 * rows;
    double squares = 0, value = 0, entropy = 0;
    for (long row = 0; row < rows; row++) {
        const float next = lower(targets[row], targets[rows + row]);
        const float wanted = rewards[row] + discount * (next - temperature * log_densities[row]);
        const float first = (values[row] <= other[row]) - 0.5f * (values[row] == other[row]);
        slopes[row] = -first / rows;
        slopes[2 * rows + row] = (first - 1) / rows;
        for (long at = rows + row; at < 4 * rows; at += 2 * rows) {
            const float error = values[at] - wanted;
            slopes[at] = 2 * error / rows;
            squares += error * error;
        }
        value += lower(values[row], other[row]);
        entropy -= log_densities[rows + row];
    }
    *temperature_slope = entropy / rows + axes;
    terms[0] = squares / rows;
    terms[1] = (-temperature * entropy - value) / rows;
    terms[2] = entropy / rows;
    terms[3] = temperature;
}

/* Write the slopes of the actor's outputs at this step, given each critic's of its actions. */
void actor_slopes(long rows, long axes, const float *outputs, const float *spreads, double least,
                  double most, const float *actions, long action_row, const float *to_actions,
                  const float *log_temperature, float *slopes) {
    const float weight = expf(*log_temperature) / rows;
    for (long row = 0; row < rows; row++, outputs += 2 * axes, slopes += 2 * axes)
        for (long axis = 0; axis < axes; axis++) {
            const long at = row * axes + axis;
            const float action = actions[row * action_row + axis], log_std = outputs[axes + axis];
            const float to_action = to_actions[at] + to_actions[rows * axes + at];
            slopes[axis] = to_action * (1 - action * action) + 2 * weight * action;
            const int unclamped = least <= log_std && log_std <= most;
            slopes[axes + axis] = unclamped * (slopes[axis] * spreads[at] - weight);
        }
}
