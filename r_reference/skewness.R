# The corrections of "Skewed curves" in docs/inference.md. inference.R sources this.

# n_g, each unit's information about the mean of all curves.
level_sizes <- function(information, unity) pmax(drop(pulls_of(information, unity) %*% unity), 0) + 1e-200

# (units x r) rho_g, for contrasts that are first made uncorrelated.
level_correlations <- function(information, unity, contrasts) {
  inverse <- inverse_of(total_of(information))
  directions <- inverse %*% t(orthonormal(contrasts, inverse))
  pulls_of(information, unity) %*% directions / sqrt(level_sizes(information, unity))
}

# kappa at neighbouring places, from (units x places) influences and their expected variances.
units_skewness <- function(influence, sizes, largest = max(abs(influence))) {
  influence <- influence / (largest + 1e-300)
  shares <- prop.table(matrix(sizes + 1e-200, nrow(influence), ncol(influence)), 2)
  raw <- colSums(influence^3) / (colSums(influence^2) + 1e-20)^1.5 / colSums(shares^1.5)
  count <- colSums(shares^1.5)^2 / colSums(shares^3)
  slope <- 1 + 6.51 / count + 20.2 / count^2
  k <- slope * raw + (1.48 / count + 6.77 / count^2) * raw^3
  gaussian_smooth(k, length(k) / 4) * max(1 - sum(slope^2 * 6 / (count + 6)) / (sum(k^2) + 1e-200), 0)
}

# The sum of the shares to the power 3/2, in each column.
cubed_roots <- function(sizes) colSums(prop.table(as.matrix(sizes) + 1e-200, 2)^1.5)

# gamma(t) of one contrast's curve.
curve_skewness <- function(spread, t) {
  samples <- spread$sampling$samples
  unity <- spread$sampling$level
  if (is.null(unity) || spread$whole || length(samples) > 1 || isFALSE(samples[[1]]$sandwich)) return(0)
  if (!length(samples[[1]]$information)) return(0)
  nodes <- spread$layout$nodes
  windows <- lapply(samples[[1]]$information, plain_part)
  on_mean <- lapply(windows, function(m) influence_on(samples[[1]]$influence, total_of(m) %*% unity))
  influence <- do.call(cbind, Map(`%*%`, on_mean, asplit(spread$rows, 1)))
  rho <- sapply(windows, level_correlations, unity, rbind(spread$contrast))
  shares <- sapply(windows, function(m) {
    a <- drop(inverse_of(total_of(m)) %*% spread$contrast)
    pmax(pulls_of(m, a) %*% a / sum(a * spread$contrast), 1e-4 / nrow(m))
  })
  own <- tcrossprod(influence_on(samples[[1]]$influence, spread$contrast), spread$rows)
  gamma <- colSums(rho^3) * units_skewness(influence, sapply(windows, level_sizes, unity)) +
    (1 - colSums(rho^2)) * cubed_roots(shares) * units_skewness(own, shares)
  between_nodes(nodes, gamma, t)
}

# What multiplies each shape's Q_j. `z` has the (units x shapes) scores of each contrast.
skewness_factors <- function(z, levels, shapes) {
  if (is.null(levels)) return(1)
  sums <- do.call(rbind, lapply(z, colSums))
  total <- sqrt(colSums(sums^2))
  along <- t(t(sums) / (total + 1e-300))
  own <- Reduce(`+`, lapply(seq_along(z), function(r) t(t(z[[r]]) * along[r, ])))
  rho <- levels$correlations %*% along
  hats <- rho^2 + pmax(levels$shares - rowMeans(levels$correlations^2), 0)
  scores_if <- function(moved) own + t(t(hats) * (moved - total))
  kappa <- function(influence, sizes) {
    sizes <- matrix(sizes, nrow(influence), ncol(influence))
    unlist(lapply(split(seq_along(total), shapes$kind), function(kind) {
      units_skewness(influence[, kind, drop = FALSE], sizes[, kind], max(abs(influence)))
    }), use.names = FALSE)
  }
  # One contrast keeps its own sign while neighbouring shapes are smoothed.
  turn <- if (length(z) == 1) drop(along) else 1
  gamma <- colSums(rho^3) * kappa(levels$residuals %*% shapes$weights, levels$sizes) +
    (1 - colSums(rho^2)) * cubed_roots(hats) * kappa(t(t(scores_if(0)) * turn), hats) * turn
  against <- pmax(-gamma, 0)
  squares_if <- function(moved) pmax(colSums(scores_if(moved)^2), 1e-12 * colSums(own^2))
  error <- sqrt(squares_if(0)) + 1e-150
  rest <- pmax(total / error - against / 6, 0)
  moved <- error * 2 * rest / (1 + sqrt(1 + 4 * against * rest / 3))
  moved^2 * colSums(own^2) / (total^2 * squares_if(moved) + 1e-300)
}
