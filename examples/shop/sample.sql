CREATE TABLE orders (id INTEGER PRIMARY KEY, product TEXT, cents INTEGER, closed_in TEXT);
INSERT INTO orders (product, cents) VALUES ('tea', 450), ('tea', 900), ('teapot', 2400);
