// Azurite answers a request without a body with "100 Continue" and the real answer at once. Azure's C++ client then
// loses part of the second, and waits seconds for the line to close. So such a request gets only the real answer.
const { prototype } = require("http").ServerResponse;
const writeContinue = prototype.writeContinue;

prototype.writeContinue = function (...rest) {
  if (this.req.headers["content-length"] !== "0") writeContinue.apply(this, rest);
};
