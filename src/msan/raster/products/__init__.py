"""Products as they are downloaded. `missions.py` says what their bands mean, and the others where they lie."""

from msan.raster.products.finding import Found, product_bands_of, products_among, products_at
from msan.raster.products.product import Product, ProductBand

__all__ = ["Found", "Product", "ProductBand", "product_bands_of", "products_among", "products_at"]
