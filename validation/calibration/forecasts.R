by_fpca_sc <- function(y, new, grid) {
  unname(refund::fpca.sc(Y = y, Y.pred = new, argvals = as.vector(grid))$Yhat)
}
