// The site's address is all that there is to set.
export default { resolve: { alias: { jird: `${process.env.JIRD_SITE}jird.js` } } };
