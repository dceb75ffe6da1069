/* The floor: the least that one step of one seed can cost on this core.

   It draws noise, moves along a river under a fixed policy, and counts what happened. It neither
   estimates nor plans. Prints steps a second, then a checksum that keeps the work from being
   optimised away. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>

#define CELLS 32
#define BINS 256
#define STEPS 50000000L

static struct {
    int visits, rewards, next[BINS];
} seen[CELLS][2];

/* SplitMix64 (Steele, Lea and Flood, 2014), without its last shift. */
static uint64_t draw(uint64_t n) {
    n *= 0x9e3779b97f4a7c15u;
    n = (n ^ (n >> 30)) * 0xbf58476d1ce4e5b9u;
    return (n ^ (n >> 27)) * 0x94d049bb133111ebu;
}

int main(void) {
    static const float push[2] = {-0.15f, 0.05f};
    int action_in[CELLS];
    for (int cell = 0; cell < CELLS; cell++) action_in[cell] = draw(cell + 1) >> 61 != 0;

    float state = 0.1f;
    const clock_t began = clock();
    for (long t = 1; t <= STEPS; t++) {
        const uint64_t word = draw(t);
        const float coin = (float)(word >> 40) / (1 << 24);
        const float quantile = ((float)((word >> 16) % (1 << 23)) + 0.5f) / (1 << 23);
        const float shock = 0.055f * logf(quantile / (1 - quantile));

        const int cell = (int)(state * (CELLS - 0.001f)), action = action_in[cell];
        const float mean = action ? state * state : 0.2f * (1 - state);
        state = 1 - fabsf(1 - fabsf(state + push[action] + shock)); /* reflect at 0 and 1 */

        seen[cell][action].visits++;
        seen[cell][action].rewards += coin < mean;
        seen[cell][action].next[(int)(state * (BINS - 0.01f))]++;
    }
    const double seconds = (double)(clock() - began) / CLOCKS_PER_SEC;

    long checksum = 0;
    for (int cell = 0; cell < CELLS; cell++)
        checksum += seen[cell][1].visits + seen[cell][1].rewards + seen[cell][1].next[cell];
    printf("%.0f %ld\n", STEPS / seconds, checksum);
}
