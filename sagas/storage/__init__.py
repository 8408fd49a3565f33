"""Reading and writing sagas, and the databases that hold them."""
