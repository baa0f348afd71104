#include <math.h>

typedef struct {
    double eccentricity;
    int iterations;
} Solver;

double anomaly(const Solver *solver, double mean) {
    double e = solver->eccentricity, x = mean;
    for (int i = 0; i < solver->iterations; i++)
        x -= (x - e * sin(x) - mean) / (1 - e * cos(x));
    return x;
}
