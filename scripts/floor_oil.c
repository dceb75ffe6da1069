/* A floor for problems with a horizon and a box of actions: a step of the quadratic oil.

   It draws an action within a fixed cube for the state's cell, moves, and counts the reward and
   the next cell. It neither searches nor learns. Prints steps a second, then a checksum that keeps
   the work from being optimised away. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>

#define HORIZON 5
#define CELLS 16
#define EPISODES 20000000L

static struct {
    int visits, next[CELLS];
    float corner, rewards;
} seen[HORIZON][CELLS];

/* SplitMix64 (Steele, Lea and Flood, 2014), without its last shift. */
static uint64_t draw(uint64_t n) {
    n *= 0x9e3779b97f4a7c15u;
    n = (n ^ (n >> 30)) * 0xbf58476d1ce4e5b9u;
    return (n ^ (n >> 27)) * 0x94d049bb133111ebu;
}

int main(void) {
    for (int i = 0; i < HORIZON * CELLS; i++)
        seen[i / CELLS][i % CELLS].corner = (float)(draw(i + 1) >> 62) / 4;

    const clock_t began = clock();
    for (long episode = 0; episode < EPISODES; episode++) {
        float state = 0.5f;
        for (int stage = 0; stage < HORIZON; stage++) {
            const int cell = (int)(state * (CELLS - 0.001f));
            const float share = (float)(draw(episode * HORIZON + stage) >> 40) / (1 << 24);
            const float action = seen[stage][cell].corner + share / 4;
            const float paid = 1 - (state - 0.75f) * (state - 0.75f) - fabsf(state - action);
            state = action;

            seen[stage][cell].visits++;
            seen[stage][cell].rewards += paid > 0 ? paid : 0;
            seen[stage][cell].next[(int)(state * (CELLS - 0.001f))]++;
        }
    }
    const double seconds = (double)(clock() - began) / CLOCKS_PER_SEC;

    double checksum = 0;
    for (int i = 0; i < HORIZON * CELLS; i++)
        checksum += seen[i / CELLS][i % CELLS].visits + seen[i / CELLS][i % CELLS].rewards +
                    seen[i / CELLS][i % CELLS].next[i % CELLS];
    printf("%.0f %.0f\n", HORIZON * EPISODES / seconds, checksum);
}
