# Errors, intervals, bands and tests for any regression of curves, from the formulas of
# docs/inference.md. Base R only. A model's file sources this one and calls
#
#   summarise_curves(sampling, layout, constant, terms, local)
#
# There are p columns and K basis functions, which are the splines themselves and not their modes.
# A vector of coefficients has the K of the first column first.
#
# sampling, which the model computes
#   estimate, light  (K x p) the two fits, in the basis of `layout`.
#   transform        (p x p) takes the coefficients of the columns fitted to the user's.
#   samples          a list with one element, or one for each crossed factor:
#     influence      (units x Kp) each unit's influence on the light fit.
#     information    a list with, for each node's window, the (units x p^2) matrices M_g; or with
#                    one element if all windows are alike. `window_weights` gives the triangles.
#                    With survey weights, each is (units x 2p^2): M_g, and then the same with the
#                    weights squared.
#     sandwich       FALSE if the rows of `influence` are only a root of a model's covariance.
#     df             the degrees of freedom, where there is no `information`.
#   overlap          for crossed factors, the (cells x Kp) influence that each sample holds.
#   family           for binary and count curves, the family's own (Kp x Kp) covariance of `light`.
#   exact            NULL, or (observed times x p) values where no residual is left, NA elsewhere.
#
# layout, the settings and random draws, from `layout` in curvemix/regression/in_r/inference.py
#   basis            see `basis_function`.
#   times, nodes     the distinct observed times, and the peaks of the windows.
#   counts, bin      each observed time's number of points, and its bin in a test.
#   path, at         the times along which a band holds, and those at which to report.
#   cuts             NULL, or (n x p) contrasts that cut through surfaces. They are reported too.
#   unity            NULL, or the coefficients of the user's columns that give 1 for every curve.
#   normals          (draws x K) standard normals for the bands.
#   draws            for each term, see multiscale.R.
#
# constant  for each of the user's columns: is its coefficient constant over time?
# terms     for each term, list(differences = (m x p) on the user's columns, constant). design.R
#           makes both.
# local     the regressions in the bins (see multiscale.R), or a function that takes a term's
#           (r x p) contrasts and returns them; NULL where there are no units to flip.
#
# Value: list(curves, averages, tests), which `pairs` in the same Python file judges.
#   curves    (at x p) estimate, se, lower, upper, band_lower, band_upper, df, p_value, and
#             estimable. Where that is FALSE, all but the estimate are 0.
#   averages  (1 x p) start, stop, estimate, se, lower, upper, estimable.
#   tests     for each term: max_t, and what `test_term` and `band_margins` return.

source("multiscale.R", local = TRUE)
source("skewness.R", local = TRUE)

summarise_curves <- function(sampling, layout, constant, terms, local = NULL, alpha = 0.05) {
  layout$basis <- basis_function(layout$basis)
  sampling$level <- if (!is.null(layout$unity)) solve(sampling$transform, c(layout$unity), tol = 0)
  spreads <- lapply(seq_along(constant), function(j) {
    spread_of(sampling, layout, sampling$transform[j, ], constant[j])
  })
  tests <- lapply(seq_along(terms), function(j) {
    test <- test_term(sampling, layout, terms[[j]], local, layout$draws[[j]], alpha)
    c(test, band_margins(sampling, layout, terms[[j]], alpha, test$p_value[1] <= alpha))
  })
  found <- list(curves = side_by_side(lapply(spreads, curve_table, layout$at, alpha)),
                averages = side_by_side(lapply(spreads, average_table, alpha)),
                tests = stats::setNames(tests, seq_along(tests)))
  if (is.null(layout$cuts)) return(found)
  c(found, list(cuts = side_by_side(lapply(asplit(layout$cuts, 1), function(cut) {
    spread <- spread_of(sampling, layout, drop(c(cut) %*% sampling$transform), all(cut[!constant] == 0))
    errors <- curve_errors(spread, layout$at)
    claimed(with_intervals(errors, alpha)[c("se", "lower", "upper")], errors)
  }))))
}

# Rounding that is far finer than any tolerance keeps stored answers short.
side_by_side <- function(tables) {
  sapply(names(tables[[1]]), simplify = FALSE, function(name) {
    do.call(cbind, lapply(tables, function(table) {
      if (name %in% c("se", "df")) return(signif(table[[name]], 6))
      if (name == "p_value") return(round(table$p_value, 6))
      if (!grepl("lower|upper", name)) return(table[[name]])
      round(table[[name]], 5 - floor(log10(min(table$se[table$se > 0], 1e10))))
    }))
  })
}

# ---- Time ---------------------------------------------------------------------------------------

# B(t), from the `knots` of cubic B-splines, or from a table of `values` at some `times`.
basis_function <- function(basis) {
  if (is.function(basis)) return(basis)
  if (!is.null(basis$knots)) return(function(t) splines::splineDesign(basis$knots, t, outer.ok = TRUE))
  function(t) {
    place <- window_weights(basis$times, t)
    (1 - place$share) * basis$values[place$left, , drop = FALSE] +
      place$share * basis$values[place$left + 1, , drop = FALSE]
  }
}

# A time has the weight 1 - share in the window `left`, and `share` in the next.
window_weights <- function(nodes, t) {
  left <- findInterval(t, nodes, all.inside = TRUE)
  list(left = left, share = pmin(pmax((t - nodes[left]) / diff(nodes)[left], 0), 1))
}

between_nodes <- function(nodes, values, t) {
  place <- window_weights(nodes, t)
  values <- rep_len(values, length(nodes))
  (1 - place$share) * values[place$left] + place$share * values[place$left + 1]
}

halfway <- function(nodes) (nodes[-1] + nodes[-length(nodes)]) / 2

nearest_node <- function(nodes, t) findInterval(t, halfway(nodes), left.open = TRUE) + 1

# For each step between observed times: is it longer than the spans on both sides together?
shared_gaps <- function(layout) {
  spans <- diff(layout$nodes)
  own <- findInterval(utils::head(layout$times, -1), layout$nodes, all.inside = TRUE)
  beside <- c(spans[2], spans, spans[length(spans) - 1])
  length(spans) > 1 & diff(layout$times) > (beside[own] + beside[own + 2]) * (1 + 1e-6)
}

in_shared_gap <- function(layout, t) {
  shared_gaps(layout)[findInterval(t, layout$times, all.inside = TRUE)] & !t %in% layout$times
}

# ---- One window ---------------------------------------------------------------------------------

# A symmetric matrix to a power, on the directions in which it is not zero.
matrix_power <- function(m, power, least = 1e-12) {
  parts <- eigen(m, symmetric = TRUE)
  kept <- parts$values > least * max(parts$values[1], 0)
  vectors <- parts$vectors[, kept, drop = FALSE]
  vectors %*% (parts$values[kept]^power * t(vectors))
}

# A direction without information gets a vast variance.
inverse_of <- function(total) chol2inv(chol(total + diag(1e-10 * sum(diag(total)), nrow(total))))

# M_g alone. Twice a square number is never a square number.
plain_part <- function(information) {
  if (sqrt(ncol(information)) %% 1 == 0) information else information[, seq_len(ncol(information) / 2), drop = FALSE]
}

total_of <- function(information) matrix(colSums(information), sqrt(ncol(information)))

# (units x p): M_g a.
pulls_of <- function(information, a) information %*% kronecker(a, diag(length(a)))

# The factors e_g, Bell and McCaffrey's degrees of freedom, and the working variance c' M^-1 c.
# The degrees of freedom are 0 where the contrast rests on no data, or on a unit fitted exactly.
jackknife <- function(both, contrast) {
  information <- plain_part(both)
  parts <- eigen(total_of(information), symmetric = TRUE)
  least <- 1e-10 * sum(parts$values)
  root <- t(t(parts$vectors) / sqrt(pmax(parts$values, least)))
  variance <- sum((contrast %*% root)^2)
  root <- root[, parts$values > least, drop = FALSE]
  known <- sum((contrast %*% root)^2) + 1e-300
  a <- drop(tcrossprod(root) %*% contrast)
  pulls <- pulls_of(information, a)
  share <- drop(pulls %*% a) / known
  halves <- pulls %*% root / sqrt(known) # Gamma = diag(share) - halves halves'
  own <- rowSums(halves^2)
  seen <- share - own > 1e-5 * share + 1e-14
  e <- ifelse(seen, 1 / (1 - own / share), 0)
  squares <- sum(e^2 * share * (share - 2 * own)) + sum(crossprod(halves, e * halves)^2)
  df <- if (sum(share[seen]) * known > 0.999 * variance) sum(share[seen])^2 / squares else 0
  if (df > 0 && ncol(both) > ncol(information)) {
    squared <- both[, -seq_len(ncol(information)), drop = FALSE]
    back <- pulls %*% tcrossprod(root)
    spread <- pulls_of(squared, a)
    gamma <- diag(drop(spread %*% a)) - tcrossprod(back, spread) - tcrossprod(spread, back) +
      back %*% tcrossprod(total_of(squared), back)
    unbiased <- ifelse(seen, drop(spread %*% a) / diag(gamma), 0)
    df <- sum(unbiased * diag(gamma))^2 / drop(unbiased %*% gamma^2 %*% unbiased)
  }
  list(e = pmax(e, 1), df = df, variance = variance)
}

# (p x n) the changes of the coefficients, of one standard error, that only one unit can see.
lone_directions <- function(information) {
  information <- plain_part(information)
  root <- t(chol(inverse_of(total_of(information))))
  suspects <- which(information %*% as.vector(tcrossprod(root)) > 1 - 1e-6)
  do.call(cbind, c(list(root[, 0, drop = FALSE]), lapply(suspects, function(g) {
    parts <- eigen(t(root) %*% matrix(information[g, ], nrow(root)) %*% root, symmetric = TRUE)
    root %*% parts$vectors[, parts$values > 1 - 1e-6, drop = FALSE]
  })))
}

# ---- Errors -------------------------------------------------------------------------------------

# (rows x K) influence on one contrast.
influence_on <- function(influence, contrast) {
  size <- ncol(influence) / length(contrast)
  matrix(matrix(influence, ncol = length(contrast)) %*% contrast, ncol = size)
}

quadratic <- function(rows, m) rowSums(rows %*% m * rows)

# What the errors of one contrast need. With `range`, those of its mean between two times.
spread_of <- function(sampling, layout, contrast, constant = FALSE, range = NULL) {
  spread <- list(sampling = sampling, layout = layout, contrast = contrast, constant = constant,
                 whole = constant || !is.null(range))
  spread$rows <- layout$basis(layout$nodes)
  if (!is.null(range)) {
    cells <- 20 * nrow(sampling$light)
    spread$rows <- rbind(colMeans(layout$basis(range[1] + (1:cells - 0.5) * diff(range) / cells)))
  }
  spread$samples <- lapply(sampling$samples, function(sample) {
    windows <- windows_of(sample$information, contrast, constant, layout$nodes, range)
    corrections(sample, influence_on(sample$influence, contrast), windows, spread$rows)
  })
  if (!is.null(sampling$family) && !isFALSE(sampling$samples[[1]]$sandwich)) {
    own <- influence_on(t(influence_on(sampling$family, contrast)), contrast)
    sampled <- sampled_errors(spread, spread$rows, layout$nodes[seq_len(nrow(spread$rows))])
    spread$family <- own * mean(sampled$variance / quadratic(spread$rows, own))
  }
  spread
}

# The jackknife of each window; or of all of them pooled, for a constant curve or a mean.
windows_of <- function(information, contrast, constant, nodes, range) {
  if (!length(information)) return(list())
  overall <- Reduce(`+`, information)
  whole <- jackknife(overall, contrast)
  usable <- sum((contrast %*% lone_directions(overall))^2) <= 1e-3 * whole$variance
  windows <- if (constant) list(whole) else lapply(information, jackknife, contrast)
  if (!is.null(range) && length(windows) > 1) {
    part <- diff(pmin(pmax(c(-Inf, halfway(nodes), Inf), range[1]), range[2]))
    usable <- usable && min(vapply(windows[part > 0], `[[`, 0, "df")) > 1.5
    pooled <- Reduce(`+`, Map(`*`, information, part * vapply(windows, `[[`, 0, "variance")))
    windows <- list(jackknife(pooled, contrast))
  }
  lapply(windows, function(window) replace(window, "df", window$df * usable))
}

# The `covariance` of the influences u. For each of the `rows`, in its window: the `ratio` of the
# jackknife to that, `df`, and one over the degrees of freedom that the influences' sizes suggest.
corrections <- function(sample, u, windows, rows) {
  df <- if (length(windows)) vapply(windows, `[[`, 0, "df") else sample$df
  if (!length(windows) || isFALSE(sample$sandwich)) {
    return(list(covariance = crossprod(u), ratio = 1, df = df, lumpiness = 0))
  }
  count <- nrow(u)
  shares <- prop.table(tcrossprod(u, rows)^2 + 1e-100, 2)
  e <- do.call(cbind, lapply(windows, `[[`, "e"))
  last <- ncol(e)
  ratio <- 1
  if (last == 1) {
    u <- u * drop(e)
  } else {
    ratio <- colSums(pmax(e, e[, c(1, 2:last - 1)], e[, c(2:last, last)])^2 * shares)
  }
  list(covariance = crossprod(u), ratio = ratio * (count - 1) / count, df = df,
       lumpiness = (colSums(shares^2) - 1 / count) / 2)
}

# V and nu of the light fit's `rows`, at the times `t`, before any moderation.
sampled_errors <- function(spread, rows, t) {
  nodes <- spread$layout$nodes
  each <- function(read) do.call(cbind, lapply(spread$samples, read))
  variances <- each(function(own) {
    quadratic(rows, own$covariance) * between_nodes(nodes, own$ratio, t)
  })
  noises <- each(function(own) between_nodes(nodes, 1 / pmax(own$df, 1), t))
  lost <- each(function(own) rep_len(own$df, length(nodes))[nearest_node(nodes, t)] == 0)
  cells <- 0
  most <- Inf
  if (!is.null(spread$sampling$overlap)) {
    cells <- quadratic(rows, crossprod(influence_on(spread$sampling$overlap, spread$contrast)))
    most <- sum(vapply(spread$sampling$samples, function(sample) nrow(sample$influence), 0))
  }
  excess <- pmax(variances - cells, 1e-140)
  variance <- cells + rowSums(excess)
  df <- pmin(variance^2 / rowSums(excess * (excess + cells) * noises), most)
  estimable <- !rowSums(lost) & (spread$whole | !in_shared_gap(spread$layout, t)) &
    (df > 1.5 | isFALSE(spread$sampling$samples[[1]]$sandwich))
  list(variance = variance, df = ifelse(estimable, pmax(df, 1), 1), estimable = estimable)
}

# Both fits, with the light one's variance and degrees of freedom.
errors_of <- function(spread, t, rows = spread$layout$basis(t)) {
  found <- sampled_errors(spread, rows, t)
  if (!is.null(spread$family)) {
    lumpiness <- between_nodes(spread$layout$nodes, spread$samples[[1]]$lumpiness, t)
    df <- 1 / pmax(1 / found$df, lumpiness)
    found$variance <- (df * found$variance + 8 * quadratic(rows, spread$family)) / (df + 8)
    found$df <- df
  }
  found$estimate <- drop(rows %*% spread$sampling$estimate %*% spread$contrast)
  found$light <- drop(rows %*% spread$sampling$light %*% spread$contrast)
  found
}

curve_errors <- function(spread, t) {
  found <- errors_of(spread, t)
  if (!is.null(spread$sampling$exact)) {
    exact <- drop(spread$sampling$exact %*% spread$contrast)
    own <- match(t, spread$layout$times)
    exact <- ifelse(is.na(own), between_nodes(spread$layout$times, exact, t), exact[own])
    found$light <- ifelse(is.na(exact), found$light, exact)
  }
  found
}

with_intervals <- function(found, alpha) {
  se <- sqrt(found$variance + (found$estimate - found$light)^2)
  half <- stats::qt(1 - alpha / 2, found$df) * se
  list(se = se, lower = found$estimate - half, upper = found$estimate + half, df = found$df,
       p_value = 2 * stats::pt(-abs(found$estimate) / se, found$df))
}

claimed <- function(table, found) {
  c(lapply(table, function(values) ifelse(found$estimable, values, 0)),
    found[c("estimate", "estimable")])
}

curve_table <- function(spread, t, alpha) {
  found <- curve_errors(spread, t)
  reach <- band_reach(spread, found, t, alpha)
  band <- list(band_lower = pmin(found$light - reach$down, found$estimate),
               band_upper = pmax(found$light + reach$up, found$estimate))
  claimed(c(with_intervals(found, alpha), band), found)
}

# The mean from the first estimable node to the last.
average_table <- function(spread, alpha) {
  nodes <- spread$layout$nodes
  known <- errors_of(spread, nodes)$estimable
  ends <- range(if (sum(known) > 1) nodes[known] else nodes)
  mean <- spread_of(spread$sampling, spread$layout, spread$contrast, spread$constant, ends)
  found <- errors_of(mean, ends[1], mean$rows)
  c(claimed(with_intervals(found, alpha)[c("se", "lower", "upper")], found),
    start = ends[1], stop = ends[2])
}

# ---- The band -----------------------------------------------------------------------------------

# How far the band extends below the light fit, and above it.
band_reach <- function(spread, found, t, alpha) {
  tail <- band_levels(spread, t, alpha) / 2
  q <- stats::qt(tail, found$df, lower.tail = FALSE)
  half <- q * sqrt(found$variance)
  stretch <- curve_skewness(spread, t) * (2 * q^2 + 1) / (6 * q)
  list(down = half * (1 + pmax(-stretch, 0)), up = half * (1 + pmax(stretch, 0)))
}

# alpha(t), in the four steps of the manual.
band_levels <- function(spread, t, alpha) {
  layout <- spread$layout
  along <- errors_of(spread, layout$path)
  times <- layout$path[along$estimable]
  if (length(times) < 2 || spread$constant) return(rep(alpha, length(t)))
  covariance <- Reduce(`+`, lapply(spread$samples, `[[`, "covariance"))
  ridge <- 1e-7 * diag(covariance) + 1e-12 * max(diag(covariance)) + 1e-300
  loadings <- tcrossprod(layout$basis(times), chol(covariance + diag(ridge, length(ridge))))
  loadings <- loadings / sqrt(rowSums(loadings^2))
  df <- stats::median(along$df[along$estimable])
  df <- if (df < 100) round(df) else Inf

  steps <- sqrt(rowSums(diff(loadings)^2))
  looks <- 1 + length(times) * gaussian_smooth(c(steps, steps[length(steps)]), length(times) / 16)
  q <- stats::qt(1 - alpha / looks / 2, df)
  normals <- layout$normals[seq_len(max(2048, floor(20 / alpha))), ]
  kappa <- sqrt(stats::quantile(largest_squares(loadings, normals, df, q), 1 - alpha))
  stats::approx(times, pmin(alpha, 2 * stats::pt(-kappa * q, df)), t, rule = 2)$y
}

# Each path's largest T^2 / q^2. Its denominator is the mean square of the df others in its group.
largest_squares <- function(loadings, normals, df, q) {
  if (is.infinite(df)) return(row_max(tcrossprod(normals, loadings / q)^2))
  count <- nrow(normals) %/% (df + 1)
  squares <- lapply(0:df, function(j) {
    tcrossprod(normals[j * count + seq_len(count), , drop = FALSE], loadings / q)^2
  })
  total <- Reduce(`+`, squares)
  scale <- rep(df / q^2, each = count)
  unlist(lapply(squares, function(own) row_max(own / (total - own) * scale)))
}

row_max <- function(m) m[cbind(seq_len(nrow(m)), max.col(m, "first"))]

# The series is mirrored at its ends.
gaussian_smooth <- function(values, sd) {
  reach <- floor(4 * sd + 0.5)
  kernel <- stats::dnorm(-reach:reach, sd = sd)
  ring <- stats::filter(rep(c(values, rev(values)), 2), kernel / sum(kernel), circular = TRUE)
  as.vector(ring)[seq_along(values)]
}

# A term's largest |t|. If its test `rejected`, also the largest ratio of a difference to its
# Bonferroni band's reach towards zero at each time of the path. A band excludes zero where that is over 1.
band_margins <- function(sampling, layout, term, alpha, rejected) {
  largest <- 0
  margin <- numeric(length(layout$path))
  for (j in seq_len(nrow(term$differences))) {
    contrast <- drop(term$differences[j, ] %*% sampling$transform)
    spread <- spread_of(sampling, layout, contrast, term$constant)
    found <- curve_errors(spread, layout$path)
    size <- abs(found$light) * found$estimable
    largest <- max(largest, size / sqrt(found$variance), na.rm = TRUE)
    if (!rejected) next
    reach <- band_reach(spread, found, layout$path, alpha / nrow(term$differences))
    half <- ifelse(found$light > 0, reach$down, reach$up)
    margin <- pmax(margin, size / half * (found$estimate * found$light > 0), na.rm = TRUE)
  }
  list(max_t = largest, margin = as.array(signif(margin, 4)))
}
