"""The penalised likelihood of curves whose covariances have low rank.

In K orthonormal modes B, curve j of participant i is

    y_ij = B (beta' x_ij + L_0 u_i + L_1 v_ij) + noise,

where u, v and the noise are independent with variance sigma^2. So the loadings L are relative to
the noise, and beta and sigma can be profiled out. One-level data have no columns in L_0.
With P the roughness of the modes, the criterion is

    -2 log likelihood + sum_c mu_c beta_c' P beta_c / sigma^2
                      + sum_l lambda_l trace[(L_l' L_l)^-1 L_l' P L_l].

The last term is the total roughness of a level's eigenfunctions. It depends only on their span,
so it does not shrink the eigenvalues. Where curves thin out, L keeps to the leading modes
(`modes`), and each curve also has a parametric process (`process`).
"""
