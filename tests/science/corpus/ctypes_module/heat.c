static double diffusivity = 0.1;

void set_diffusivity(double value) { diffusivity = value; }

void diffuse(double *u, int size, int steps) {
    while (steps--) {
        double left = u[0];
        for (int i = 1; i < size - 1; i++) {
            double here = u[i];
            u[i] += diffusivity * (left - 2 * here + u[i + 1]);
            left = here;
        }
    }
}
