dti <- function() {
  c(list(cca = unclass(refund::DTI$cca)), refund::DTI[c("ID", "visit", "case", "sex", "pasat")])
}
